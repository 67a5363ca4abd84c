"""Weights as panels of outputs, in the order that a register tile reads them."""

import math

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.gemm.tile import (
    FLOAT,
)
from convserve.engine.cpu.runtime.execution import allocate
from convserve.engine.cpu.runtime.launch import Buffer, Launch
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div


def pack_panels(weight: Array, groups: int, panel: int) -> Array:
    """[output, channel, ...taps] as [group, panel, tap, channel, output in panel]."""
    filters = weight.reshape(groups, len(weight) // groups, weight[0].shape[0], -1)
    _, outputs, channels, taps = filters.shape
    shape = groups, ceil_div(outputs, panel), taps, channels, panel
    result = allocate(math.prod(shape) * FLOAT).view(np.float32).reshape(shape)
    result[:, -1] = 0
    for first in range(0, outputs, panel):
        part = filters[:, first : first + panel].transpose(0, 3, 2, 1)
        result[:, first // panel, ..., : part.shape[-1]] = part
    return result


def pack_launch(
    problem: Convolve, panel: int, buffers: tuple[Buffer, Buffer], channels: int, taps: int
) -> Launch:
    """`pack_panels`, for weights that come with the call."""
    outputs = problem.out_channels // problem.groups
    return Launch(
        kernel="pack_weights",
        arguments=(*buffers, outputs, channels, taps, panel),
        tasks=problem.groups * ceil_div(outputs, panel),
        stage="pack_weights",
        operations=0,
    )
