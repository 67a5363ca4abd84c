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
    parts = list(zip(*(job.inputs for job in jobs), strict=True))
    outputs = [np.empty(it.stored_shape, it.form.dtype) for it in plan.outputs]
    return worker.submit_batch(placement, parts, outputs, timed), outputs


def deliver(outputs: Sequence[Array], jobs: Sequence[Job]) -> None:
    for position, output in enumerate(outputs):
        parts = output.reshape(len(jobs), *jobs[0].outputs[position].shape)
        for job, part in zip(jobs, parts, strict=True):
            if job.wanted:
                job.outputs[position][...] = part
