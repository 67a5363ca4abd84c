"""The parts of a server that know no network, put together."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from convserve.catalog.budget import MemoryBudget, host_memory
from convserve.catalog.catalog import Catalog, Rules, Version
from convserve.catalog.plans import PlanCache
from convserve.catalog.store import Store
from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.devices import default_cache_dir, open_cpu
from convserve.engine.lower.signature import Signature
from convserve.engine.tune.cache import TuningCache
from convserve.errors import Error
from convserve.model.options import CallShape
from convserve.model.pipeline import Pipeline
from convserve.scheduling.route import Route
from convserve.scheduling.router import Router
from convserve.scheduling.station import Station, StationSettings
from convserve.scheduling.tasks import Tasks
from convserve.scheduling.tuning import Tuning
from convserve.server.admission import Admission
from convserve.server.limits import Limits
from convserve.server.metrics import Metrics
from convserve.server.runner import Runner
from convserve.server.settings import Settings

log = logging.getLogger(__name__)

# The rest is for messages in transit, the interpreter, and whatever else the box runs.
_HOST_SHARE = 0.5
_GPU_SHARE = 0.9
_QUEUE_SHARE = 0.25  # of the host's budget


def signature_of(pipeline: Pipeline, shape: CallShape) -> Signature:
    return Signature.of_shapes(pipeline, shape.ordered(pipeline), shape.layout)


class Core:
    """It starts with the CPU alone. Create it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache_dir = settings.cache_dir or default_cache_dir()
        self.limits = Limits(settings)
        self.metrics = Metrics(settings.metrics)
        self.plans = PlanCache[Route](settings.max_plans)
        total = settings.memory_budget or int(_HOST_SHARE * host_memory())
        self.host = MemoryBudget("host", total, self._reclaim)
        self.budgets = [self.host]
        self.store = Store(settings.data_dir)
        rules = Rules(max_layers=settings.max_layers, check=self.limits.check_layer)
        self.catalog = Catalog(self.store, self.host, rules, self._added, self._retired)
        self._station_settings = StationSettings(
            workers=settings.workers,
            timeout=settings.device_timeout,
            max_workspace_bytes=settings.max_workspace_bytes,
            tuning_cache=TuningCache(self.cache_dir),
        )
        cpu = open_cpu(settings.cpu_threads, settings.cpu_cores, self.host)
        self.router = Router(self._station(cpu.info, lambda: cpu, True), settings.batching)
        self.tuning = Tuning(self.host)
        queue_bytes = settings.queue_bytes or int(_QUEUE_SHARE * total)
        admission = Admission(settings.queue_calls, queue_bytes, self.host)
        self.runner = Runner(
            self.catalog, self.plans, self.router, admission, self.limits, self.metrics
        )
        self._tasks = Tasks()
        self._preparing: dict[Version, asyncio.Task[None]] = {}
        self._warming = asyncio.Lock()
        if settings.tune_share:
            self._tasks.start(
                self.tuning.tune_in_background(self.plans.entries, settings.tune_share)
            )

    def add_device(
        self, info: DeviceInfo, opener: Callable[[MemoryBudget], Device], routed: bool
    ) -> None:
        budget = self.host
        if not info.shares_host_memory:
            budget = MemoryBudget(info.name, int(_GPU_SHARE * info.memory_bytes), self._reclaim)
            self.budgets.append(budget)
        self.router.add(self._station(info, partial(opener, budget), routed))

    async def close(self) -> None:
        self._tasks.cancel()
        await self.tuning.close()
        self.router.close()

    def _station(self, info: DeviceInfo, opener: Callable[[], Device], routed: bool) -> Station:
        return Station(info, opener, routed, self._station_settings, self._forget_station)

    def _forget_station(self, station: Station) -> None:
        for route in self.plans.entries():
            route.placements.pop(station, None)

    def _reclaim(self, budget: MemoryBudget) -> bool:
        """Idle scratch first, which costs least to get back. Called from any thread."""
        pools = [it.pool for it in self.router.stations]
        if any(pool and pool.device.budget is budget and pool.trim() for pool in pools):
            return True

        def evictable(route: Route) -> bool:
            placements = route.placements.copy().values()
            return not route.users and any(it.pool.device.budget is budget for it in placements)

        return self.plans.evict(evictable)

    def _added(self, layer: Version) -> None:
        if layer.options.tune_shapes:
            self._preparing[layer] = self._tasks.start(self._prepare(layer))

    def _retired(self, layer: Version) -> None:
        if preparing := self._preparing.pop(layer, None):
            preparing.cancel()
        self.plans.forget(layer)
        self.metrics.forget(layer)

    async def _prepare(self, layer: Version) -> None:
        """Plans and tunes the layer's own shapes. It takes no lease, as retiring cancels it."""
        for shape in layer.options.tune_shapes:
            try:
                async with self._warming:  # one at a time, to leave the planners to callers
                    route = await self.runner.route(layer, signature_of(layer.pipeline, shape))
                    if layer.options.policy in ("fastest", "cpu"):
                        await self.router.place(route, self.router.cpu)
                for station in await self.router.allowed(layer.options.policy, "auto"):
                    await self.tuning.tune(route, station, "fast")
            except Error as error:
                log.warning("tuning_failed", extra={"layer": layer.name, "cause": error.message})
        log.info("layer_prepared", extra={"layer": layer.name})
