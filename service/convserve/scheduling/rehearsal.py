"""Running Plans on blank inputs: to warm them up, and to compare them."""

import asyncio
import math
from collections.abc import Sequence
from time import monotonic

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.resource import Budget
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.job import Job, Terms
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer

_LONGEST_SECONDS = 0.5  # after which no further round begins


async def rehearse(
    shaped: ShapedLayer,
    supervisor: DeviceSupervisor,
    placements: Sequence[Placement],
    rounds: int,
    host: Budget,
) -> list[float]:
    """Each one's least time in kernels, in seconds. They take turns, in the layer's own queue."""
    least, began = [math.inf] * len(placements), monotonic()
    host.reserve(shaped.nbytes)
    try:
        inputs = await asyncio.to_thread(blank_inputs, shaped)
        outputs = [np.empty(it.stored_shape, it.form.dtype) for it in shaped.graph.outputs]
        for _ in range(rounds):
            for place, placement in enumerate(placements):
                now = monotonic()
                terms = Terms(now, timed=True)
                job = Job(shaped.flow, placement, inputs, outputs, terms, now, now)
                run = (await supervisor.executor_for(placement).run(job)).run
                least[place] = min(least[place], sum(run.timings.kernels))
            if monotonic() - began > _LONGEST_SECONDS:
                break
    finally:
        host.release(shaped.nbytes)
    return least


def blank_inputs(shaped: ShapedLayer) -> list[Array]:
    """Zeros, but for the boxes that say where a frame goes: those must make sense."""
    graph = shaped.graph
    arrays = [np.zeros(it.stored_shape, it.form.dtype) for it in graph.inputs]
    for place, (value, tensor) in enumerate(graph.input_ports):
        if place >= len(shaped.pipeline.inputs) and tensor.form.dtype == "int32":
            for task in graph.tasks:
                if value in task.reads:
                    arrays[place][...] = task.problem.sample_reads()[task.reads.index(value)]
    return arrays
