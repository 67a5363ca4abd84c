"""Running one Plan on one WorkerContext."""

import threading
from collections.abc import Sequence
from time import monotonic
from weakref import WeakSet

import numpy as np

from convserve.engine.backend.device import Device, Execution, Timings
from convserve.scheduling.queue.job import Job
from convserve.scheduling.queue.placement import Placement


class Worker:
    """A WorkerContext, and the Executions bound to it. One thread at a time runs it."""

    def __init__(self, device: Device) -> None:
        self.executions: WeakSet[Execution] = WeakSet()  # their Placements own them
        self._budget = device.budget
        self._context = device.open_context()
        self._busy = threading.Lock()

    def run(self, placement: Placement, jobs: Sequence[Job]) -> tuple[Timings, float]:
        """Also gives its seconds, without the binding, which says nothing of the next run."""
        with self._busy:
            execution = placement.executions.get(self._context) or self._bind(placement)
            began = monotonic()
            if placement.calls > 1:
                timings = self._run_batch(execution, jobs)
            else:
                timed = jobs[0].terms.timed or not placement.settled
                timings = execution.run(jobs[0].inputs, jobs[0].outputs, timed)
            return timings, monotonic() - began

    def trim(self) -> bool:
        """Gives back the WorkerContext's memory unless it is in use. Whether that freed any."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            before = self._context.nbytes
            self._context.trim()
            return self._context.nbytes < before
        finally:
            self._busy.release()

    def _bind(self, placement: Placement) -> Execution:
        sibling = next(iter(placement.executions.copy().values()), None)
        execution = sibling.clone(self._context) if sibling else self._context.bind(placement.plan)
        placement.executions[self._context] = execution
        self.executions.add(execution)
        return execution

    def _run_batch(self, execution: Execution, jobs: Sequence[Job]) -> Timings:
        """An input of the same shape as a lone call's is a frame's mapping, which all share."""
        plan = execution.plan
        nbytes = sum(tensor.nbytes for tensor in (*plan.inputs, *plan.outputs))
        self._budget.reserve(nbytes)
        try:
            columns = zip(plan.inputs, zip(*(job.inputs for job in jobs), strict=True), strict=True)
            inputs = [
                arrays[0] if arrays[0].shape == tensor.stored_shape else np.concatenate(arrays)
                for tensor, arrays in columns
            ]
            outputs = [np.empty(it.stored_shape, it.form.dtype) for it in plan.outputs]
            timings = execution.run(inputs, outputs, any(job.terms.timed for job in jobs))
            for position, output in enumerate(outputs):
                for job, part in zip(jobs, np.split(output, len(jobs)), strict=True):
                    job.outputs[position][...] = part
            return timings
        finally:
            self._budget.release(nbytes)
