"""When a search in the background may take its next step."""

import threading
from collections.abc import Callable
from time import monotonic

from convserve.errors import Cancelled

_IDLE_SECONDS = 1.0  # without a call, after which tuning may have all the time
_LONGEST_YIELD = 0.25  # to calls that follow each other without a gap
_POLL_SECONDS, _REST_POLL_SECONDS = 0.002, 0.1


class Pacer:
    """`calls` counts those that have begun, and `busy` says whether any is queued or running."""

    def __init__(
        self,
        share: float,
        calls: Callable[[], int],
        busy: Callable[[], bool],
        stop: threading.Event,
    ) -> None:
        self._share, self._calls, self._busy, self._stop = share, calls, busy, stop
        self._counted, self._last_call = calls(), monotonic()

    def rest(self, worked: float) -> None:
        """After so many seconds of work, on the tuning thread. Raises Cancelled once stopped."""
        if self._share < 1:
            until = monotonic() + worked * (1 - self._share) / self._share
            while not self._is_idle() and (left := until - monotonic()) > 0:
                self._sleep(min(left, _REST_POLL_SECONDS))
            until = monotonic() + _LONGEST_YIELD
            while self._busy() and monotonic() < until:
                self._sleep(_POLL_SECONDS)
        self._sleep(0)

    def _is_idle(self) -> bool:
        if (calls := self._calls()) != self._counted or self._busy():
            self._counted, self._last_call = calls, monotonic()
        return monotonic() - self._last_call > _IDLE_SECONDS

    def _sleep(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Cancelled("tuning was stopped.")
