"""Slow work off the event loop, and noticing when a driver never comes back from it."""

import _thread
import asyncio
import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar, cast

from convserve.errors import DeviceFault
from convserve.scheduling.background import giving_way
from convserve.scheduling.tasks import outlast, settle, tell
from convserve.shielding import shield

T = TypeVar("T")
COMPILER_TIMEOUTS = 10  # building a network's kernels on a small board takes minutes


class Watchdog:
    """When each thread that is inside a device's driver should be out again."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._deadlines: dict[int, float] = {}
        self._excused_until = 0.0
        self._waiters: dict[object, asyncio.Future[Any]] = {}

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

    async def call(
        self, work: Callable[[], T], seconds: float, stop: threading.Event | None = None
    ) -> T:
        """Runs `work` in a thread of its own, which costs only that thread if it hangs.

        If `work` watches `stop`, cancelling sets that and waits for the thread to end.
        """
        loop, ticket = asyncio.get_running_loop(), object()
        # Not in a local: a failure's traceback would close a cycle, and keep Plans alive.
        self._waiters[ticket] = loop.create_future()
        try:
            # A Thread would hold up the loop until it had started.
            _thread.start_new_thread(self._work, (loop, ticket, work, seconds))
            return cast(T, await shield(self._waiters[ticket]))
        except asyncio.CancelledError:
            if stop is not None:
                stop.set()
                await outlast(self._waiters[ticket])
            raise
        finally:
            del self._waiters[ticket]

    def abandon(self, message: str) -> None:
        """Fails every `call` in progress."""
        for ticket in self._waiters:
            self._settle(ticket, DeviceFault(message))

    def _work(
        self, loop: asyncio.AbstractEventLoop, ticket: object, work: Callable[[], T], seconds: float
    ) -> None:
        self.expect(seconds)
        try:
            with giving_way():
                tell(loop, self._settle, ticket, work())
        except Exception as error:
            tell(loop, self._settle, ticket, error)
        finally:
            self.relax()

    def _settle(self, ticket: object, result: object) -> None:
        if ticket in self._waiters:
            settle(self._waiters[ticket], result)
