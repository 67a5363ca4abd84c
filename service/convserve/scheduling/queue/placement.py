"""A Plan on one device, and the times that its runs have taken."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from time import monotonic
from typing import Any

from convserve.engine.backend.device import Device, Timings
from convserve.engine.run.worker import Runnable

_AVERAGED = 16
SETTLED_RUNS = 3  # the first run also loads kernels and touches fresh pages


@dataclass(eq=False)
class Placement(Runnable):
    """The event loop keeps the figures."""

    device: Device  # one opening of it: after a fault there is another
    calls: int = 1  # how many calls one run serves
    tuned: bool = False
    rival_seconds: float = 0.0  # what calls took before tuning, until its own are compared with it
    batches: tuple["Placement", ...] = ()  # of this one, largest first
    batches_paused_until: dict[int, float] = field(default_factory=dict)  # by size
    losing_streak: int = 0  # a batch's runs in a row after which it seemed not to pay
    in_flight: int = 0
    runs: int = 0
    last_run: float = 0.0
    seconds: float = field(init=False)  # of the device's time in a run, copies included
    compute_seconds: float = field(init=False)
    total_seconds: float = 0.0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=8))  # runs' compute seconds
    # Like `recent`, with the copies. Unlike `seconds`, they hold no wait for the GIL or for cores.
    worked: deque[float] = field(default_factory=lambda: deque(maxlen=8))
    share: float = 1.0  # of the device, that the last run had
    _timed_runs: deque[Sequence[float]] = field(default_factory=lambda: deque(maxlen=_AVERAGED))
    account: Any = None  # for whoever keeps metrics

    def __post_init__(self) -> None:
        self.seconds = self.compute_seconds = self.plan.seconds

    @property
    def settled(self) -> bool:
        return self.runs >= SETTLED_RUNS

    @property
    def last_kernel_seconds(self) -> Sequence[float]:
        return self._timed_runs[-1] if self._timed_runs else ()

    @property
    def kernel_seconds(self) -> list[float]:
        """Each launch's mean over the last timed runs. The first counts only until the second."""
        return [fmean(times) for times in zip(*self._timed_runs.copy(), strict=True)]

    def observe(self, seconds: float, timings: Timings, share: float = 1.0) -> None:
        seconds, self.share = seconds * share, share
        self.runs += 1
        self.last_run = monotonic()
        self.total_seconds += seconds
        self.recent.append(timings.compute)
        self.worked.append(timings.upload + timings.compute + timings.download)
        if timings.kernels:
            if self.runs == 2:
                self._timed_runs.clear()
            self._timed_runs.append(timings.kernels)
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
