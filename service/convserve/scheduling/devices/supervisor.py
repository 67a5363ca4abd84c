"""Opens a device when needed, takes it out after a fault, and brings it back after a probe."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from convserve.engine.backend.cancellation import until_stopped
from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.backend.plan import Plan
from convserve.engine.backend.resource import Budget
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning.planner import Planner
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.graphs import Progress
from convserve.errors import DeviceFault, Error, ResourceExhausted
from convserve.ir.graph import Graph
from convserve.model.pipeline import as_pipeline
from convserve.ops.conv import Conv2d
from convserve.scheduling.background import patiently
from convserve.scheduling.devices.watchdog import COMPILER_TIMEOUTS, Watchdog
from convserve.scheduling.footprint import charge, graph_object_bytes, plan_object_bytes
from convserve.scheduling.queue.executor import Executor
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.tasks import Tasks

T = TypeVar("T")
log = logging.getLogger(__name__)

# By default: a device's workers, and how many of them one layer may use. A GPU copies one call
# while it computes another. On the CPU two calls of a layer would evict each other's caches.
_CPU_WORKERS, _GPU_WORKERS = (4, 1), (3, 2)
_PLANNERS = 2  # so that packing one large model does not hold up every new shape
_FIRST_PROBE_SECONDS, _LAST_PROBE_SECONDS = 0.5, 30.0


@dataclass(frozen=True, kw_only=True)
class SupervisorSettings:
    workers: int | None
    timeout: float
    max_workspace_bytes: int
    tuning_cache: TuningCache
    host: Budget
    timed: bool  # whether every run's kernels are timed


class DeviceSupervisor:
    """A device `in_rotation` takes calls that do not name it. It belongs to the event loop."""

    def __init__(
        self,
        info: DeviceInfo,
        opener: Callable[[], Device],
        room: Callable[[], int],
        in_rotation: bool,
        settings: SupervisorSettings,
        on_down: Callable[["DeviceSupervisor"], None],
    ) -> None:
        self.info = info
        self.name = info.name
        self.in_rotation = in_rotation
        self.executor: Executor | None = None  # while it is open and up
        self.outage: str | None = None
        self.faults = 0
        self.planning = 0
        self.watchdog = Watchdog(settings.timeout)
        self._on_down = on_down
        self._opener = opener
        self._room = room  # the most of its memory that one call can ever get
        self._settings = settings
        self._planner: Planner | None = None
        self._up_since = 0.0
        self._pause = _FIRST_PROBE_SECONDS
        self._past_tuning: Counter[str] = Counter()
        self._opening = asyncio.Lock()
        self._planners = asyncio.Semaphore(_PLANNERS)
        self._turns = WeakValueDictionary[Hashable, asyncio.Lock]()  # a flow gets one planner
        self._tasks = Tasks()

    @property
    def candidates_tried(self) -> Counter[str]:
        """By outcome, over every opening of the device."""
        return self._past_tuning + Counter(self._planner.tuner.stats if self._planner else {})

    @property
    def backlog(self) -> float:
        """Expected seconds of what is queued or running."""
        return self.executor.backlog if self.executor else 0.0

    @property
    def preparing(self) -> bool:
        """Whether planning or tuning is slowing the device's runs."""
        return bool(self.planning or (self.executor and self.executor.tuning))

    def executor_for(self, placement: Placement) -> Executor:
        """Raises DeviceFault if the device has been closed since the Plan was made."""
        if self.executor is None or self.executor.device is not placement.device:
            raise DeviceFault(self.outage or f"device {self.name} was reopened after a fault.")
        return self.executor

    async def open(self) -> tuple[Executor, Planner]:
        async with self._opening:
            if self.outage is None and self.executor is None:
                self._bring_up(*await self._driver(self._open_device))
        if self.executor is None or self._planner is None:
            raise DeviceFault(self.outage or f"device {self.name} is closed.")
        return self.executor, self._planner

    async def place(
        self, flow: Hashable, graph: Graph, algorithm: str | None, calls: int = 1
    ) -> Placement:
        """Plans with whatever tuning is stored, and times nothing."""
        # Stored tuning may change, and a pinned algorithm must give the same bits each time.
        tune = "cached" if algorithm is None else "off"
        self.planning += 1
        try:
            async with self._turns.setdefault(flow, asyncio.Lock()), self._planners:
                return await self._plan(graph, calls, tune, algorithm, None)
        finally:
            self.planning -= 1

    async def tune(
        self, graph: Graph, effort: str, progress: Progress, calls: int = 1
    ) -> Placement:
        """`progress` is called on the tuning thread, and may sleep or raise."""
        executor, _ = await self.open()

        def step(done: int, total: int, node: str) -> None:
            self.watchdog.relax()
            executor.tuning = False
            progress(done, total, node)
            executor.tuning = True
            self.watchdog.expect(COMPILER_TIMEOUTS * self.watchdog.timeout + graph.operations / 1e8)

        try:
            placement = await self._plan(graph, calls, effort, None, step)
        finally:
            executor.tuning = False
        placement.tuned = True
        return placement

    def has_outgrown(self, graph: Graph, plan: Plan) -> bool:
        """Whether layers registered since the Plan was made have left no room to run it."""
        return plan.nbytes > self._room_for(graph)

    async def untuned(self, graph: Graph, calls: int) -> Placement:
        return await self._plan(graph, calls, "off", None, None)

    async def reject_tuning(self, graph: Graph) -> None:
        _, planner = await self.open()
        await asyncio.to_thread(planner.reject_tuning, graph)

    def check(self) -> float:
        """Takes a hung device out. Returns how long its driver has been overdue."""
        overdue = 0.0 if self.name == "cpu" else self.watchdog.overdue()
        if overdue:
            self._take_down(DeviceFault(f"a driver call is over {self.watchdog.timeout:g} s late."))
        return overdue

    def close(self) -> None:
        self._tasks.cancel()
        self._shut("the server is stopping.")

    def _room_for(self, graph: Graph) -> int:
        tensors = sum(tensor.nbytes for tensor in (*graph.inputs, *graph.outputs))
        objects = graph_object_bytes(len(graph.tasks)) + 2 * plan_object_bytes(len(graph.tasks))
        return self._room() - tensors - (objects if self.info.shares_host_memory else 0)

    async def _plan(
        self, graph: Graph, calls: int, tune: str, algorithm: str | None, progress: Progress | None
    ) -> Placement:
        executor, planner = await self.open()
        stop = threading.Event()
        room, scratch = self._room_for(graph), self._settings.max_workspace_bytes
        work = partial(planner.plan, graph, tune, algorithm, progress, room, scratch)
        if progress is None or self.name == "cpu":  # timing a GPU needs naps that end on time
            work = partial(patiently, work)
        plan = await self._driver(partial(until_stopped, stop, work), stop)
        if executor is not self.executor:
            raise DeviceFault(self.outage or f"device {self.name} was reopened after a fault.")
        if plan.arena_bytes > self._settings.max_workspace_bytes:
            raise ResourceExhausted(
                f"these shapes need {plan.arena_bytes} bytes of workspace on {self.name}; "
                f"--max-workspace-bytes allows {self._settings.max_workspace_bytes}."
            )
        placement = Placement(plan, executor.device, calls)
        charge(self._settings.host, placement, plan_object_bytes(len(plan.steps)))
        return placement

    async def _driver(self, work: Callable[[], T], stop: threading.Event | None = None) -> T:
        executor = self.executor
        try:
            return await self.watchdog.call(work, COMPILER_TIMEOUTS * self.watchdog.timeout, stop)
        except DeviceFault as error:
            if executor is self.executor:
                self._take_down(error)
            raise

    def _open_device(self) -> tuple[Executor, Planner]:
        device = self._opener()
        planner = Planner(device, self._settings.tuning_cache, self._settings.host)
        if self.outage is not None:
            _probe(planner)
        workers = _CPU_WORKERS if self.name == "cpu" else _GPU_WORKERS
        if given := self._settings.workers:
            workers = given, max(1, given - 1)
        return Executor(
            device, *workers, self._settings.timed, self.watchdog, self._take_down
        ), planner

    def _bring_up(self, executor: Executor, planner: Planner) -> None:
        executor.start()
        self.executor, self._planner, self.outage, self._up_since = (
            executor,
            planner,
            None,
            monotonic(),
        )

    def _take_down(self, error: Error) -> None:
        if self.outage is not None or self.name == "cpu":  # the CPU is the last resort
            return
        self.faults += 1
        log.error("device_down", extra={"device": self.name, "cause": error.message})
        self._shut(f"device {self.name} is out of service: {error.message}")
        self._on_down(self)
        self._tasks.start(self._recover())

    def _shut(self, why: str) -> None:
        self.outage = why
        self.watchdog.abandon(why)
        self._past_tuning = self.candidates_tried
        if self.executor is not None:
            self.executor.close(why)
        self.executor = self._planner = None

    async def _recover(self) -> None:
        """A fault can spoil a context for good, so each probe opens the device afresh."""
        if monotonic() - self._up_since > _LAST_PROBE_SECONDS:  # else it is flapping
            self._pause = _FIRST_PROBE_SECONDS
        while self.outage is not None:
            await asyncio.sleep(self._pause)
            self._pause = min(2 * self._pause, _LAST_PROBE_SECONDS)
            if self.watchdog.overdue():
                continue
            try:
                self._bring_up(*await self._driver(self._open_device))
            except Error as error:
                log.warning("probe_failed", extra={"device": self.name, "cause": error.message})
        log.info("device_up", extra={"device": self.name})


def _probe(planner: Planner) -> None:
    """Raises DeviceFault unless a small convolution of whole numbers comes out exact."""
    pipeline = as_pipeline(Conv2d(np.ones((1, 1, 3, 3))))
    image = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
    plan = planner.plan(
        lower(pipeline, Signature.of_shapes(pipeline, [image.shape]), "fp32-strict")
    )
    result = np.zeros((1, 1, 6, 6), np.float32)
    expected = 9 * image[:, :, 1:-1, 1:-1]  # on a ramp, a window's mean is its centre
    planner.device.open_context().bind(plan).run([image], [result])
    if not np.array_equal(result, expected):
        raise DeviceFault("the probe's convolution came out wrong.")
