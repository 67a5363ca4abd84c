"""A call on its way through a device's queue."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convserve.checks import Array
from convserve.engine.backend.device import Timings
from convserve.scheduling.queue.placement import Placement


class Outcome(NamedTuple):
    placement: Placement  # that ran, so a batch's own
    timings: Timings
    queue: float  # seconds
    leads: bool  # true for one call of each run, so that its kernels are counted once


class Terms(NamedTuple):
    """What a caller asks of a call."""

    timed: bool
    deadline: float  # like a Job's times, on the monotonic clock
    alone: bool  # no other call is expected while it runs


@dataclass(eq=False, slots=True)
class Job:
    flow: Hashable  # flows share a device's time equally
    placement: Placement
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    terms: Terms
    submitted: float
    due: float  # until then it may wait for others to share a batch with
    batch_key: object  # jobs of a placement can share a run only if this is equal
    cost: float = 0.0  # its part of the executor's backlog
    waiter: "asyncio.Future[Outcome] | None" = None  # None once the job has ended
