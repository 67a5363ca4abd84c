"""Slow work off the event loop, and noticing when a driver never comes back from it."""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from convserve.errors import DeviceFault

T = TypeVar("T")


class Watch:
    """When each thread that is inside a device's driver should be out again."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._deadlines: dict[int, float] = {}
        self._excused_until = 0.0
        self._waiters: set[asyncio.Future[Any]] = set()

    def expect(self, seconds: float) -> None:
        """Allows this thread `seconds` more than the timeout, from now."""
        self._deadlines[threading.get_ident()] = monotonic() + self.timeout + seconds

    def relax(self) -> None:
        self._deadlines.pop(threading.get_ident(), None)

    def overdue(self) -> float:
        """How late the latest thread is, in seconds; 0 if none is."""
        now = monotonic()
        deadline = min(self._deadlines.copy().values(), default=math.inf)
        return max(0.0, now - max(deadline, self._excused_until))

    def excuse(self) -> None:
        """Starts the timeout again, after a time in which the whole process stood still."""
        self._excused_until = monotonic() + self.timeout

    async def call(self, work: Callable[[], T], seconds: float) -> T:
        """Runs `work` in a thread of its own, which costs only that thread if it hangs."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[T] = loop.create_future()

        def settle(outcome: Callable[[Any], None], value: object) -> None:
            if not waiter.done():
                outcome(value)

        def run() -> None:
            self.expect(seconds)
            with suppress(RuntimeError):  # the loop has closed
                try:
                    result = work()
                except Exception as error:
                    loop.call_soon_threadsafe(settle, waiter.set_exception, error)
                else:
                    loop.call_soon_threadsafe(settle, waiter.set_result, result)
                finally:
                    self.relax()

        self._waiters.add(waiter)
        try:
            threading.Thread(target=run, name="convserve-planner", daemon=True).start()
            return await waiter
        finally:
            self._waiters.discard(waiter)

    def abandon(self, message: str) -> None:
        """Fails every `call` in progress."""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(DeviceFault(message))
