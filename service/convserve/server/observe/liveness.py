"""Whether the process is worth keeping."""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic

from convserve.scheduling.devices.supervisor import DeviceSupervisor

log = logging.getLogger(__name__)

_LOST_TIMEOUTS = 3  # how many more device timeouts a hung driver call is given to end


class Liveness:
    def __init__(self, supervisors: Sequence[DeviceSupervisor], timeout: float) -> None:
        self._supervisors = supervisors
        self._timeout = timeout
        self._tick = min(1.0, timeout / 4)
        self._last_tick = monotonic()
        self._lost: str | None = None

    def problem(self) -> str | None:
        """For any thread to ask."""
        stalled = monotonic() - self._last_tick > max(60.0, self._timeout)
        return "the event loop has stalled" if stalled else self._lost

    async def watch(self, patience: float) -> None:
        """Takes hung devices out. Returns once liveness has failed for `patience` seconds."""
        last_sound = monotonic()
        while self._lost is None or monotonic() - last_sound < patience:
            self._last_tick = monotonic()
            await asyncio.sleep(self._tick)
            if monotonic() - self._last_tick > self._tick + max(5.0, self._timeout / 2):
                for supervisor in self._supervisors:
                    supervisor.watchdog.excuse()
            late = [
                it.name for it in self._supervisors if it.check() > _LOST_TIMEOUTS * self._timeout
            ]
            if not late:
                last_sound = monotonic()
            elif self._lost is None:
                log.critical("driver_lost", extra={"device": late[0]})
            self._lost = f"a driver call on {late[0]} has not ended" if late else None
