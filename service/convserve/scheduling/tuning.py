"""Tuning beside the serving: one search at a time, asked-for ones before the background's."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from convserve.engine.backend.resource import Budget
from convserve.errors import Cancelled, Error
from convserve.scheduling.job import Placement
from convserve.scheduling.route import Route
from convserve.scheduling.station import Station
from convserve.scheduling.tasks import tell

log = logging.getLogger(__name__)

_HOST_COPIES = 5  # of a problem's tensors, for made-up data and the float64 reference
_WORTH_TUNING_SECONDS = 0.05  # of device time that a Plan has used
_IDLE_SECONDS = 1.0
_CLOSING_SECONDS = 5.0


class Tuning:
    """It belongs to the event loop."""

    def __init__(self, host: Budget) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by device
        self._host = host
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._make_way = threading.Event()

    async def tune(
        self,
        route: Route,
        station: Station,
        effort: str,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Placement:
        """Puts the result in service. Cancelling it takes effect after the current problem."""
        self._waiting += 1
        self._make_way.set()
        try:
            async with self._turn:
                return await self._search(route, station, effort, progress, 1.0, threading.Event())
        finally:
            self._waiting -= 1

    async def tune_in_background(self, routes: Callable[[], Iterable[Route]], share: float) -> None:
        """For ever: tunes the untuned Plan that has used the most time, in `share` of the time."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            if not self._waiting:
                async with self._turn:
                    self._make_way.clear()
                    await self._tune_hottest(_hottest(routes()), share)

    async def close(self) -> None:
        """Lets a cancelled search end: exiting inside a candidate would mark it as fatal."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._turn.acquire(), _CLOSING_SECONDS)

    async def _tune_hottest(self, hottest: tuple[Route, Station] | None, share: float) -> None:
        if hottest is None:
            return
        route, station = hottest
        try:
            await self._search(route, station, "fast", lambda *_: None, share, self._make_way)
        except Cancelled:
            pass  # finished problems are cached, so it resumes where it stopped
        except Error as error:
            log.warning("tuning_failed", extra={"device": station.name, "cause": error.message})
            if station in route.placements:
                route.placements[station].tuned = True

    async def _search(
        self,
        route: Route,
        station: Station,
        effort: str,
        progress: Callable[[int, int], object],
        share: float,
        stop: threading.Event,
    ) -> Placement:
        loop, resumed = asyncio.get_running_loop(), monotonic()

        def between_problems(done: int, total: int, node: str) -> None:
            nonlocal resumed
            worked = monotonic() - resumed
            self.seconds[station.name] += worked
            tell(loop, progress, done, total)
            if stop.wait(min(worked * (1 - share) / share, threading.TIMEOUT_MAX)):
                raise Cancelled("tuning was stopped.")
            resumed = monotonic()

        largest = max((task.problem.moved_bytes for task in route.graph.tasks), default=0)
        self._host.reserve(_HOST_COPIES * largest)
        route.users += 1
        search = asyncio.create_task(station.tune(route.graph, effort, between_problems))
        try:
            placement = route.placements[station] = await asyncio.shield(search)
        except asyncio.CancelledError:
            stop.set()
            with suppress(Error):
                await search
            raise
        finally:
            del search  # or its failure's traceback would close a cycle
            route.users -= 1
            self._host.release(_HOST_COPIES * largest)
        return placement


def _hottest(routes: Iterable[Route]) -> tuple[Route, Station] | None:
    untuned = (
        (sum(it.total_seconds for it in (placement, *placement.batches)), route, station)
        for route in routes
        for station, placement in route.placements.items()
        if route.algorithm is None and not placement.tuned
    )
    hottest = max(untuned, key=lambda entry: entry[0], default=None)
    return hottest[1:] if hottest and hottest[0] >= _WORTH_TUNING_SECONDS else None
