"""Accounting for one physical memory."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from convserve.errors import ResourceExhausted

_SHORTAGE_SECONDS = 10.0


class MemoryBudget:
    """Bytes are reserved before they are allocated. Safe to use from any thread.

    `reclaim` frees something that can be rebuilt, and returns False when nothing is left.
    """

    def __init__(self, name: str, total: int, reclaim: Callable[["MemoryBudget"], bool]) -> None:
        self.name = name
        self.total = total
        self.pinned = 0  # the part of `used` that neither eviction nor waiting gives back
        self.last_shortage = -math.inf  # when a reservation last had to evict, or failed
        self._reclaim = reclaim
        self._used = 0
        self._lock = threading.Lock()
        # A finaliser may release while its own thread holds the lock, so releases queue up.
        self._released: deque[int] = deque()

    @property
    def used(self) -> int:
        with self._lock:
            return self._settle()

    def reserve(self, nbytes: int) -> None:
        while True:
            with self._lock:
                if self._settle() + nbytes <= self.total:
                    self._used += nbytes
                    return
            self.check_possible(nbytes)
            self.last_shortage = monotonic()
            if not self._reclaim(self):
                raise self._refusal(nbytes, f"{self.used} are in use", retryable=True)

    def charge(self, nbytes: int) -> None:
        """For memory that is taken already. It may overdraw, and then reservations fail."""
        with self._lock:
            self._used += nbytes

    def room(self) -> int:
        """The most that waiting and eviction can ever free."""
        return self.total - self.pinned

    def spare(self) -> int:
        """What nothing holds, or 0 for a while after a shortage."""
        short = monotonic() - self.last_shortage < _SHORTAGE_SECONDS
        return 0 if short else max(self.total - self.used, 0)

    def check_possible(self, nbytes: int) -> None:
        if nbytes > self.room():
            raise self._refusal(nbytes, f"layers hold {self.pinned}", retryable=False)

    def release(self, nbytes: int) -> None:
        self._released.append(nbytes)

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        self.reserve(nbytes)
        try:
            yield
        finally:
            self.release(nbytes)

    def _refusal(self, nbytes: int, why: str, retryable: bool) -> ResourceExhausted:
        return ResourceExhausted(
            f"this needs {nbytes} bytes of {self.name} memory; its budget is {self.total}, "
            f"of which {why}.",
            retryable=retryable,
        )

    def _settle(self) -> int:
        while self._released:
            self._used -= self._released.popleft()
        return self._used
