"""Timing on a noisy machine."""

import math
import statistics
import time
from collections.abc import Callable, Mapping


def median_seconds(call: Callable[[], object], seconds: float = 0.05, least: int = 3) -> float:
    """The median of as many calls as fit into `seconds`, after one that warms the caches."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleaved(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each timer's best round. They take turns, so a slow spell of the machine hits all alike."""
    best = dict.fromkeys(timers, math.inf)
    for _ in range(rounds):
        for name, timer in timers.items():
            best[name] = min(best[name], timer())
    return best
