"""A call on its way through a pool, and the Plan that it runs."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from convserve.checks import Array
from convserve.engine.backend.device import Execution, Timings, WorkerContext
from convserve.engine.backend.plan import Plan

if TYPE_CHECKING:
    from convserve.scheduling.pool import Pool

SETTLED_RUNS = 3  # the first run also loads kernels and touches fresh pages


@dataclass(eq=False, slots=True)
class Placement:
    """A Plan on a pool, and what its runs have shown. The event loop keeps the figures."""

    pool: "Pool"
    plan: Plan
    calls: int = 1  # how many calls one run serves
    tuned: bool = False
    executions: dict[WorkerContext, Execution] = field(default_factory=dict)
    batches: tuple["Placement", ...] = ()  # of this one, largest first
    batches_paused_until: dict[int, float] = field(default_factory=dict)  # by size
    losing_streak: int = 0  # a batch's runs in a row after which it seemed not to pay
    in_flight: int = 0
    runs: int = 0
    last_run: float = 0.0
    seconds: float = field(init=False)  # of the device's time in a run, copies included
    compute_seconds: float = field(init=False)
    total_seconds: float = 0.0
    kernel_seconds: Sequence[float] = ()  # of the last timed run
    account: Any = None  # for whoever keeps metrics

    def __post_init__(self) -> None:
        self.seconds = self.compute_seconds = self.plan.seconds

    @property
    def settled(self) -> bool:
        return self.runs >= SETTLED_RUNS

    def observe(self, seconds: float, timings: Timings) -> None:
        self.runs += 1
        self.last_run = monotonic()
        self.total_seconds += seconds
        if timings.kernels:
            self.kernel_seconds = timings.kernels
        if self.runs == 1:
            self.seconds, self.compute_seconds = seconds, timings.compute
        elif self.runs <= SETTLED_RUNS:
            self.seconds = min(self.seconds, seconds)
            self.compute_seconds = min(self.compute_seconds, timings.compute)
        else:
            self.seconds = _blend(self.seconds, seconds)
            self.compute_seconds = _blend(self.compute_seconds, timings.compute)


def _blend(average: float, sample: float) -> float:
    """A moving average that one stalled run cannot throw."""
    return average + (min(sample, 3 * average + 1e-6) - average) / 4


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
    flow: Hashable  # flows share a pool's time equally
    placement: Placement
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    terms: Terms
    submitted: float
    due: float  # until then it may wait for company
    kin: object  # jobs of a placement can share a run only if this is equal
    cost: float = 0.0  # its part of the pool's backlog
    waiter: "asyncio.Future[Outcome] | None" = None  # None once the job has ended
