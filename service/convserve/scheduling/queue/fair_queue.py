"""The order in which a device's waiting jobs run."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from convserve.scheduling.queue.job import Job
from convserve.scheduling.queue.placement import Placement


@dataclass(slots=True)
class _Flow:
    start: float  # the virtual time at which its next job starts
    jobs: deque[Job] = field(default_factory=deque)
    running: int = 0


class FairQueue:
    """Start-time fair queueing: the flow that has had the least of the device goes next.

    A run cannot be interrupted, so no flow may have more than `most_running` at once.
    Not thread-safe.
    """

    def __init__(self, most_running: int) -> None:
        self._most_running = most_running
        self._flows: dict[Hashable, _Flow] = {}
        self._clock = 0.0

    def jobs(self) -> list[Job]:
        return [job for flow in self._flows.values() for job in flow.jobs]

    def put(self, job: Job) -> None:
        flow = self._flows.get(job.flow)
        if flow is None:
            flow = self._flows[job.flow] = _Flow(self._clock)
        flow.jobs.append(job)

    def remove(self, job: Job) -> bool:
        """False if it is no longer waiting."""
        flow = self._flows.get(job.flow)
        if flow is None or job not in flow.jobs:
            return False
        flow.jobs.remove(job)
        self._close_if_idle(job.flow)
        return True

    def take(self, now: float) -> tuple[Placement, list[Job]] | None:
        """The next run, if one is due. Call `finished` after it."""
        chosen = None
        for flow in self._flows.values():
            open_ = flow.jobs and flow.running < self._most_running
            if open_ and (chosen is None or flow.start < chosen.start) and _is_due(flow, now):
                chosen = flow
        if chosen is None:
            return None
        placement, jobs = _largest_run(chosen.jobs)
        for job in jobs:
            chosen.jobs.remove(job)
        self._clock = max(self._clock, chosen.start)
        chosen.start = self._clock + placement.seconds
        chosen.running += 1
        return placement, jobs

    def finished(self, flow: Hashable) -> None:
        self._flows[flow].running -= 1
        self._close_if_idle(flow)

    def next_due(self) -> float:
        """When `take` may next give something without a `put` or a `finished`."""
        flows = (it for it in self._flows.values() if it.running < self._most_running)
        return min((job.due for flow in flows for job in flow.jobs), default=math.inf)

    def _close_if_idle(self, key: Hashable) -> None:
        if not (self._flows[key].jobs or self._flows[key].running):
            del self._flows[key]


def _is_due(flow: _Flow, now: float) -> bool:
    """A job stops waiting for a batch to fill once the largest one is full."""
    head = flow.jobs[0]
    if head.due <= now:
        return True
    batches = head.placement.batches
    if batches and _largest_run(flow.jobs)[0] is batches[0]:
        return True
    return any(job.due <= now for job in flow.jobs)


def _largest_run(waiting: deque[Job]) -> tuple[Placement, list[Job]]:
    """The first job with as many of its kind as fill a batch. Batches are never padded."""
    head = waiting[0]
    if len(waiting) > 1 and (batches := head.placement.batches):
        alike = [job for job in waiting if job.placement is head.placement]
        for batch in batches:
            if batch.calls <= len(alike):
                return batch, alike[: batch.calls]
    return head.placement, [head]
