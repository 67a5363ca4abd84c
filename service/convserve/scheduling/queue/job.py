"""A call on its way through a device's queue."""

import asyncio
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convserve.checks import Array
from convserve.engine.run.worker import Run
from convserve.scheduling.queue.placement import Placement


class Outcome(NamedTuple):
    placement: Placement  # that ran, so a batch's own
    run: Run
    leads: bool  # true for one call of each run, so that its kernels are counted once


class Terms(NamedTuple):
    """What a caller asks of a call. Like a Job's, its times are on the monotonic clock."""

    arrived: float
    deadline: float = math.inf
    timed: bool = False  # each kernel's time is wanted
    alone: bool = False  # no other call is expected, so this one may hold the loop for longer
    shared: bool = False  # the outputs lie in the caller's own memory
    streamed: bool = False  # it is a frame of a stream, and no RPC of its own


@dataclass(eq=False, slots=True)
class Job:
    flow: Hashable  # flows share a device's time equally
    placement: Placement
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    terms: Terms
    submitted: float
    due: float  # until then it may wait for others to share a batch with
    cost: float = 0.0  # its part of the executor's backlog
    wanted: bool = True  # until its caller goes
    waiter: "asyncio.Future[Outcome] | None" = None  # None once the job has ended
