"""One search at a time, those that were asked for before the background's."""

import asyncio
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from convserve.engine.backend.plan import Plan
from convserve.engine.tune.cache import TuningCache
from convserve.errors import Error
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.dispatcher import Dispatcher
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import tell
from convserve.scheduling.tuning.pacing import Pacer
from convserve.scheduling.tuning.review import is_suspect, review, usual_seconds
from convserve.scheduling.tuning.target import Target, targets
from convserve.shielding import shield

log = logging.getLogger(__name__)

# Of device time that a Plan has used. It doubles with each that its layer has had tuned, since a
# text reader has hundreds of shapes.
_WORTH_TUNING_SECONDS = 0.05
_LOOK_SECONDS = 1.0
_CLOSING_SECONDS = 2.0
_PLAN_COPIES = 4  # a search holds up to this many times a Plan's weights and scratch


class Tuning:
    """`spare` gives the bytes of host memory that nothing wants. It belongs to the event loop."""

    def __init__(
        self, dispatcher: Dispatcher, cache: TuningCache, spare: Callable[[], int]
    ) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by device
        self.cache = cache
        self._dispatcher, self._spare = dispatcher, spare
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._background: asyncio.Task[None] | None = None

    async def tune(
        self,
        shaped: ShapedLayer,
        supervisor: DeviceSupervisor,
        effort: str,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Placement:
        """Puts the result in service. Cancelling it takes effect after the current timing."""
        self._waiting += 1
        if self._background:
            self._background.cancel()
        try:
            async with self._turn:
                return await self._search(Target(shaped, supervisor), effort, progress, 1.0)
        finally:
            self._waiting -= 1

    async def tune_in_background(
        self, shapes: Callable[[], Iterable[ShapedLayer]], share: float
    ) -> None:
        """For ever. While calls come, it has `share` of the time; 0 only reviews others' tuning."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._waiting:
                continue
            # Finished problems are cached, so a search that is cancelled resumes where it stopped.
            self._background = asyncio.create_task(self._next_job(shapes, share))
            try:
                await self._while_memory_lasts(self._background)
            finally:
                self._background.cancel()
                self._background = None

    async def close(self) -> None:
        """Lets a cancelled search end. If it cannot, the candidate in hand is not to blame."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._turn.acquire(), _CLOSING_SECONDS)
        self.cache.withdraw_attempts()

    async def _while_memory_lasts(self, job: asyncio.Task[None]) -> None:
        """A search holds its memory through its rests, so it ends once others are short of any."""
        while not job.done():
            await asyncio.wait([job], timeout=_LOOK_SECONDS / 10)
            if not self._spare() and not job.cancelling():
                job.cancel()

    async def _next_job(self, shapes: Callable[[], Iterable[ShapedLayer]], share: float) -> None:
        async with self._turn:
            suspect = next((it for it in targets(shapes()) if is_suspect(it[1])), None)
            found = suspect or (self._hottest(shapes()) if share else None)
            if found is None:
                return
            target, placement = found
            try:
                if suspect:
                    await review(target, placement)
                else:
                    await self._search(target, "fast", lambda *_: None, share)
            except Error as error:
                placement.tuned = True
                about = {"device": target.supervisor.name, "cause": error.message}
                log.warning("tuning_failed", extra=about)

    def _hottest(self, shapes: Iterable[ShapedLayer]) -> tuple[Target, Placement] | None:
        """Only one for which there is memory, since tuning must take none from calls."""
        plans = list(targets(shapes))
        tuned = Counter((it.shaped.flow, it.supervisor) for it, plan in plans if plan.tuned)
        for target, placement in sorted(plans, key=lambda it: -it[1].total_seconds):
            doublings = min(tuned[target.shaped.flow, target.supervisor], 20)
            hot = placement.total_seconds >= _WORTH_TUNING_SECONDS * 2**doublings
            wanted = hot and placement.settled and not placement.tuned
            if wanted and 2 * _search_bytes(placement.plan) <= self._spare():
                return target, placement
        return None

    async def _search(
        self, target: Target, effort: str, progress: Callable[[int, int], object], share: float
    ) -> Placement:
        loop, stop, supervisor = asyncio.get_running_loop(), threading.Event(), target.supervisor
        pacer = Pacer(share, self._calls, self._busy, stop)
        graph, resumed, told = await target.graph(), monotonic(), -1

        def between_timings(done: int, total: int, node: str) -> None:
            nonlocal resumed, told
            worked = monotonic() - resumed
            self.seconds[supervisor.name] += worked
            if done != told:
                told = done
                tell(loop, progress, done, total)
            pacer.rest(worked)
            resumed = monotonic()

        target.shaped.leases += 1
        search = asyncio.create_task(supervisor.tune(graph, effort, between_timings, target.calls))
        try:
            placement = await shield(search)
        except asyncio.CancelledError:
            stop.set()
            search.cancel()
            with suppress(Error, asyncio.CancelledError):
                await search
            raise
        finally:
            del search  # or its failure's traceback would close a cycle
            target.shaped.leases -= 1
        before = target.in_service
        if before and _picks(before.plan) == _picks(placement.plan):
            before.tuned = True
            return before
        placement.rival_seconds = usual_seconds(before)
        target.install(placement)
        return placement

    def _calls(self) -> int:
        return sum(dict.copy(self._dispatcher.decisions).values())

    def _busy(self) -> bool:
        return any(supervisor.backlog for supervisor in self._dispatcher.supervisors)


def _picks(plan: Plan) -> list[object]:
    return [(step.problem, step.candidate) for step in plan.steps]


def _search_bytes(plan: Plan) -> int:
    largest = max((step.problem.moved_bytes for step in plan.steps), default=0)
    return 2 * largest + _PLAN_COPIES * plan.nbytes
