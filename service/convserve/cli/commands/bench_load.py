"""Closed-loop load: each caller makes its next call as soon as the last has returned."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from time import perf_counter, sleep
from typing import Generic, TypeVar

import numpy as np

from convserve.errors import ResourceExhausted

T = TypeVar("T")

_PAUSE_WHEN_REFUSED = 0.005


@dataclass
class Load(Generic[T]):
    elapsed: float = 0.0
    seconds: list[float] = field(default_factory=list)  # of each call
    results: list[T] = field(default_factory=list)
    refused: int = 0  # by a server that was overloaded

    @property
    def calls_per_second(self) -> float:
        return len(self.seconds) / self.elapsed

    def percentile(self, share: float) -> float:
        return float(np.percentile(self.seconds, share))

    def extend(self, other: "Load[T]") -> None:
        self.elapsed += other.elapsed
        self.seconds += other.seconds
        self.results += other.results
        self.refused += other.refused


def drive(callers: Sequence[Callable[[], T]], seconds: float) -> Load[T]:
    """Runs each caller on a thread for this long, and until it has been answered once."""
    stop, total = threading.Event(), Load[T]()
    start = perf_counter()
    with ThreadPoolExecutor(len(callers)) as pool:
        try:
            loops = [pool.submit(_repeat, call, start + seconds, stop) for call in callers]
            wait(loops, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
    total.elapsed = perf_counter() - start
    for loop in loops:
        total.extend(loop.result())
    return total


def _repeat(call: Callable[[], T], end: float, stop: threading.Event) -> Load[T]:
    load = Load[T]()
    while ((began := perf_counter()) < end or not load.seconds) and not stop.is_set():
        try:
            result = call()
        except ResourceExhausted as error:
            if not error.retryable:
                raise
            load.refused += 1
            sleep(_PAUSE_WHEN_REFUSED)
        else:
            load.seconds.append(perf_counter() - began)
            load.results.append(result)
    return load
