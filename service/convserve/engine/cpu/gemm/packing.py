"""Weights as panels of outputs, in the order that a register tile reads them."""

import math

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.gemm.tile import (
    FLOAT,
)
from convserve.engine.cpu.runtime.execution import allocate
from convserve.engine.cpu.runtime.launch import Buffer, Launch
from convserve.engine.cpu.target import Target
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
    device: Target,
    problem: Convolve,
    panel: int,
    buffers: tuple[Buffer, Buffer],
    bias: bool = False,
) -> Launch:
    """`pack_panels`, for a weight or a bias that comes with the call."""
    outputs = problem.out_channels // problem.groups
    arguments = {
        "weight": buffers[0],
        "packed": buffers[1],
        "outputs": outputs,
        "channels": 1 if bias else problem.weight_shape[1],
        "taps": 1 if bias else math.prod(problem.kernel),
        "panel_width": panel,
    }
    tasks = problem.groups * ceil_div(outputs, panel)
    return device.library.launch("pack_weights", arguments, tasks, stage="pack_weights")
