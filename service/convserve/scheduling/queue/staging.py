"""Runs whose results pass through the server's own arrays on the way to their callers'."""

from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.run.worker import Run, Worker
from convserve.scheduling.queue.job import Job
from convserve.scheduling.queue.placement import Placement


def run_staged(
    worker: Worker, placement: Placement, jobs: Sequence[Job], timed: bool
) -> tuple[Run, list[Array]]:
    """The jobs as one batch, and its outputs for `deliver`."""
    plan = placement.plan
    columns = zip(*(job.inputs for job in jobs), strict=True)
    inputs = [arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for arrays in columns]
    outputs = [np.empty(it.stored_shape, it.form.dtype) for it in plan.outputs]
    return worker.submit(placement, inputs, outputs, timed), outputs


def deliver(outputs: Sequence[Array], jobs: Sequence[Job]) -> None:
    for position, output in enumerate(outputs):
        parts = np.split(output, len(jobs)) if len(jobs) > 1 else [output]
        for job, part in zip(jobs, parts, strict=True):
            if job.wanted:
                job.outputs[position][...] = part
