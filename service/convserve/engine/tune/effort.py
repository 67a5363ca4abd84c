"""How hard a search tries, and the clock that holds it to that."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from convserve.engine.backend.cancellation import checkpoint


class Effort(NamedTuple):
    algorithms: int | None  # how many of the likeliest to time; None for all
    variants: int | None  # of each
    refined: int  # how many of the fastest have their refinements timed
    doubt: float  # a cost model that can specialise is trusted to within this factor
    node_seconds: float
    card_seconds: float  # for a whole graph, on a device that specialises its kernels


EFFORTS = {
    "fast": Effort(3, 3, 1, 1.6, 3.0, 20.0),
    "full": Effort(None, None, 3, math.inf, 40.0, math.inf),
}


def covers(level: str, wanted: str) -> bool:
    return level in (wanted, "full")


class Allowance:
    """Seconds of work. Those spent in `pause`, which may sleep or raise, do not count."""

    def __init__(self, seconds: float, pause: Callable[[], object] = lambda: None) -> None:
        self.seconds = seconds
        self._pause = pause
        self._began = time.monotonic()

    @property
    def left(self) -> float:
        return self.seconds - (time.monotonic() - self._began)

    def pause(self) -> None:
        before = time.monotonic()
        checkpoint()
        self._pause()
        self._began += time.monotonic() - before
