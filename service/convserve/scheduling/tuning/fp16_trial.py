"""What a layer would gain and lose at fp16, found by running it so beside its own Plan."""

import asyncio
import math
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.resource import Budget
from convserve.engine.lower.lowering import lower
from convserve.ir.tensors import REAL_DTYPES
from convserve.model.precision import has_half_arithmetic
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.job import Job, Terms
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.rehearsal import blank_inputs
from convserve.scheduling.shaped_layer import ShapedLayer

_LONGEST_SECONDS = 1.0  # after which no further round begins


class Trial(NamedTuple):
    time_share: float  # of the layer's own time; it counts a call that must be redone in fp32
    difference: float  # the largest in a real output, as a share of that output's largest value


async def try_fp16(
    shaped: ShapedLayer, supervisor: DeviceSupervisor, own: Placement, rounds: int, host: Budget
) -> Trial | None:
    """None if the layer is at fp16 already, or the device has no half arithmetic."""
    if shaped.graph.precision == "fp16" or not has_half_arithmetic(own.device.info.features):
        return None
    graph = await asyncio.to_thread(lower, shaped.pipeline, shaped.signature, "fp16")
    placements = own, await supervisor.untuned(graph, 1)
    host.reserve(3 * shaped.nbytes)
    try:
        inputs = await asyncio.to_thread(_made_up_inputs, shaped)
        results = [[np.empty(it.stored_shape, it.form.dtype) for it in graph.outputs] for _ in "ab"]
        least, began = [math.inf, math.inf], monotonic()
        for done in range(rounds):
            for side, placement in enumerate(placements):
                now = monotonic()
                job = Job(shaped.flow, placement, inputs, results[side], Terms(now), now, now)
                run = (await supervisor.executor_for(placement).run(job)).run
                least[side] = min(least[side], run.timings.compute)
            if done and monotonic() - began > _LONGEST_SECONDS:
                break
        return Trial(least[1] / least[0], await asyncio.to_thread(_difference, *results))
    finally:
        host.release(3 * shaped.nbytes)


def _made_up_inputs(shaped: ShapedLayer) -> list[Array]:
    """Noise for pictures and numbers. Other whole numbers may be indices, and stay blank."""
    random, arrays = np.random.default_rng(0), blank_inputs(shaped)
    for array in arrays:
        if array.dtype.kind == "f":
            array[...] = random.standard_normal(array.shape, np.float32)
        elif array.dtype.name in REAL_DTYPES:
            array[...] = random.integers(0, 256, array.shape, array.dtype)
    return arrays


def _difference(exact: Sequence[Array], rounded: Sequence[Array]) -> float:
    shares = [0.0]
    for wanted, got in zip(exact, rounded, strict=True):
        if wanted.dtype.kind == "f":
            finite = np.isfinite(wanted)
            if largest := float(np.abs(wanted).max(initial=0, where=finite)):
                shares.append(float(np.abs(got[finite] - wanted[finite]).max()) / largest)
    return max(shares)
