"""The parts of a server that know no network, put together."""

import asyncio
from collections.abc import Callable
from functools import partial

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.catalog import Catalog, Rules
from convserve.catalog.history import Cap
from convserve.catalog.store import Store
from convserve.catalog.version import Version
from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.devices import default_cache_dir, open_cpu
from convserve.engine.tune.cache import TuningCache
from convserve.scheduling.devices.supervisor import DeviceSupervisor, SupervisorSettings
from convserve.scheduling.dispatcher import Dispatcher
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import Tasks
from convserve.scheduling.tuning.service import Tuning
from convserve.server.admission import Admission
from convserve.server.limits import Limits
from convserve.server.observe.calls import CallObserver
from convserve.server.observe.metrics import Metrics
from convserve.server.process_memory import memory_limit
from convserve.server.runner import Runner
from convserve.server.settings import Settings
from convserve.server.shapes import Shapes
from convserve.server.warmup import Warmup

_GPU_SHARE = 0.9
_QUEUE_SHARE = 0.25  # of the host's budget


class Core:
    """It starts with the CPU alone. Create it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache_dir = settings.cache_dir or default_cache_dir()
        self.limits = Limits(settings)
        self.metrics = Metrics(settings.metrics)
        self.memory_limit = memory_limit()
        total = settings.memory_budget or self.memory_limit.default_budget
        self.host = MemoryBudget("host", total, self._reclaim)
        self.budgets = [self.host]
        self.shapes = Shapes(self.host, self.limits, settings.max_plans)
        self.store = Store(
            settings.data_dir, Cap(settings.keep_versions, settings.keep_versions_bytes)
        )
        rules = Rules(max_layers=settings.max_layers, check=self.limits.check_layer)
        self.catalog = Catalog(self.store, self.host, rules, self)
        self._supervisor_settings = SupervisorSettings(
            workers=settings.workers,
            timeout=settings.device_timeout,
            max_workspace_bytes=settings.max_workspace_bytes,
            tuning_cache=TuningCache(self.cache_dir),
            host=self.host,
            timed=settings.metrics,
        )
        cpu = open_cpu(settings.cpu_threads, settings.cpu_cores, self.host)
        self.dispatcher = Dispatcher(
            self._supervisor(cpu.info, lambda: cpu, self.host, True), settings.batching
        )
        self.tuning = Tuning(
            self.dispatcher,
            self._supervisor_settings.tuning_cache,
            self.host.spare,
        )
        queue_bytes = settings.queue_bytes or int(_QUEUE_SHARE * total)
        self.admission = Admission(settings.queue_calls, queue_bytes, self.host)
        self.observer = CallObserver(self.metrics, settings.slow_call_seconds)
        self.runner = Runner(
            self.catalog, self.shapes, self.dispatcher, self.admission, self.host, self.observer
        )
        self._tasks = Tasks()
        self._preparing: dict[Version, asyncio.Task[None]] = {}
        self._tasks.start(self.tuning.tune_in_background(self.shapes.entries, settings.tune_share))
        self._warmup = Warmup(self.shapes, self.dispatcher, self.tuning, self.host)

    def add_device(
        self, info: DeviceInfo, opener: Callable[[MemoryBudget], Device], in_rotation: bool
    ) -> None:
        budget = self.host
        if not info.shares_host_memory:
            budget = MemoryBudget(info.name, int(_GPU_SHARE * info.memory_bytes), self._reclaim)
            self.budgets.append(budget)
        self.dispatcher.add(self._supervisor(info, partial(opener, budget), budget, in_rotation))

    async def close(self) -> None:
        self._tasks.cancel()
        await self.tuning.close()
        self.dispatcher.close()

    def _supervisor(
        self,
        info: DeviceInfo,
        opener: Callable[[], Device],
        budget: MemoryBudget,
        in_rotation: bool,
    ) -> DeviceSupervisor:
        return DeviceSupervisor(
            info,
            opener,
            budget.room,
            in_rotation,
            self._supervisor_settings,
            self._forget_supervisor,
        )

    def _forget_supervisor(self, supervisor: DeviceSupervisor) -> None:
        for shaped in self.shapes.entries():
            shaped.placements.pop(supervisor, None)

    def _reclaim(self, budget: MemoryBudget) -> bool:
        """Idle scratch first, which costs least to get back. Called from any thread."""
        executors = [it.executor for it in self.dispatcher.supervisors]
        if any(
            executor and executor.device.budget is budget and executor.trim()
            for executor in executors
        ):
            return True

        def evictable(shaped: ShapedLayer) -> bool:
            placements = shaped.placements.copy().values()
            return budget is self.host or any(it.device.budget is budget for it in placements)

        return self.shapes.evict(evictable)

    # What the catalog tells its listener.

    async def replacing(self, old: Version, new: Version) -> None:
        await self._warmup.take_over(old, new)

    def added(self, layer: Version) -> None:
        self.metrics.add_layer(layer.name)
        if layer.options.tune_shapes:
            self._preparing[layer] = self._tasks.start(self._warmup.tune_own_shapes(layer))

    def retired(self, layer: Version) -> None:
        if preparing := self._preparing.pop(layer, None):
            preparing.cancel()
        self.shapes.forget(layer)
        self.metrics.forget(layer, replaced=layer.name in self.catalog)
