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
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer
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
        shaped: ShapedLayer,
        supervisor: DeviceSupervisor,
        effort: str,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Placement:
        """Puts the result in service. Cancelling it takes effect after the current problem."""
        self._waiting += 1
        self._make_way.set()
        try:
            async with self._turn:
                return await self._search(
                    shaped, supervisor, effort, progress, 1.0, threading.Event()
                )
        finally:
            self._waiting -= 1

    async def tune_in_background(
        self, shapes: Callable[[], Iterable[ShapedLayer]], share: float
    ) -> None:
        """For ever: tunes the untuned Plan that has used the most time, in `share` of the time."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            if not self._waiting:
                async with self._turn:
                    self._make_way.clear()
                    await self._tune_hottest(_hottest(shapes()), share)

    async def close(self) -> None:
        """Lets a cancelled search end: exiting inside a candidate would mark it as fatal."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._turn.acquire(), _CLOSING_SECONDS)

    async def _tune_hottest(
        self, hottest: tuple[ShapedLayer, DeviceSupervisor] | None, share: float
    ) -> None:
        if hottest is None:
            return
        shaped, supervisor = hottest
        try:
            await self._search(shaped, supervisor, "fast", lambda *_: None, share, self._make_way)
        except Cancelled:
            pass  # finished problems are cached, so it resumes where it stopped
        except Error as error:
            log.warning("tuning_failed", extra={"device": supervisor.name, "cause": error.message})
            if supervisor in shaped.placements:
                shaped.placements[supervisor].tuned = True

    async def _search(
        self,
        shaped: ShapedLayer,
        supervisor: DeviceSupervisor,
        effort: str,
        progress: Callable[[int, int], object],
        share: float,
        stop: threading.Event,
    ) -> Placement:
        loop, resumed = asyncio.get_running_loop(), monotonic()

        def between_problems(done: int, total: int, node: str) -> None:
            nonlocal resumed
            worked = monotonic() - resumed
            self.seconds[supervisor.name] += worked
            tell(loop, progress, done, total)
            if stop.wait(min(worked * (1 - share) / share, threading.TIMEOUT_MAX)):
                raise Cancelled("tuning was stopped.")
            resumed = monotonic()

        largest = max((task.problem.moved_bytes for task in shaped.graph.tasks), default=0)
        self._host.reserve(_HOST_COPIES * largest)
        shaped.leases += 1
        search = asyncio.create_task(supervisor.tune(shaped.graph, effort, between_problems))
        try:
            placement = shaped.placements[supervisor] = await asyncio.shield(search)
        except asyncio.CancelledError:
            stop.set()
            with suppress(Error):
                await search
            raise
        finally:
            del search  # or its failure's traceback would close a cycle
            shaped.leases -= 1
            self._host.release(_HOST_COPIES * largest)
        return placement


def _hottest(shapes: Iterable[ShapedLayer]) -> tuple[ShapedLayer, DeviceSupervisor] | None:
    untuned = (
        (sum(it.total_seconds for it in (placement, *placement.batches)), shaped, supervisor)
        for shaped in shapes
        for supervisor, placement in shaped.placements.items()
        if shaped.algorithm is None and not placement.tuned
    )
    hottest = max(untuned, key=lambda entry: entry[0], default=None)
    return hottest[1:] if hottest and hottest[0] >= _WORTH_TUNING_SECONDS else None
