"""A server from start to stop."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NoReturn

import grpc
from prometheus_client import CollectorRegistry, ProcessCollector

from convserve.scheduling.background import BackgroundThreads, collect_garbage
from convserve.scheduling.tasks import Tasks
from convserve.scheduling.time_slices import take_short_slices
from convserve.server.core import Core
from convserve.server.observe.exposition import Exposition
from convserve.server.observe.liveness import Liveness
from convserve.server.observe.monitoring import MonitoringServer
from convserve.server.observe.process import ProcessExposition
from convserve.server.opencl_devices import add_opencl_devices, check_device_names
from convserve.server.process_memory import suit_malloc_to
from convserve.server.rpc import listeners
from convserve.server.rpc.calls import CallService, package_version
from convserve.server.rpc.gate import Gate, as_error
from convserve.server.rpc.grpc_options import grpc_options, longest_message
from convserve.server.rpc.intake import Intake
from convserve.server.rpc.management import LayerService
from convserve.server.rpc.open_inference.service import InferenceService
from convserve.server.rpc.outbox import Outbox
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.rpc.standard import add_health, add_reflection
from convserve.server.rpc.streams import add_streams
from convserve.server.security.access import Access
from convserve.server.settings import Settings

log = logging.getLogger(__name__)

_HELPER_THREADS = 16  # for files and shape checks, so that a slow disk does not take them all
_LOST_SECONDS = 60.0  # Docker and systemd restart a process that exits, not one that is unwell
_FROZEN_SECONDS = 300.0
_SENDING_SECONDS = 2.0


class Server:
    """Create it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._listeners = [listeners.parse_listener(address) for address in settings.listen]
        check_device_names(settings)
        self._access = Access(settings, self._listeners)
        self.core = core = Core(settings)
        take_short_slices()  # after the compute threads have started, and before gRPC's
        suit_malloc_to(core.memory_limit)
        self.runner, self.catalog, self.metrics = core.runner, core.catalog, core.metrics
        self.liveness = Liveness(core.dispatcher.supervisors, settings.device_timeout)
        self.ready = False
        self.addresses: list[str] = []
        self.metrics_address = ""
        options = grpc_options(settings, core.host.total, self._access.meets_strangers)
        self._grpc = grpc.aio.server(options=options)
        self._intake = Intake(core, longest_message(settings, core.host.total))
        self.gate = Gate(self._grpc, self._access, self.metrics, self._intake, Outbox(core.host))
        self._memory = SharedMemory(settings)
        self._held = AsyncExitStack()  # closed when the server has stopped
        self._tasks = Tasks()

    def _add_services(self) -> None:
        LayerService(self.core, self.gate)
        memory = self._memory
        if memory.path is not None:
            self._held.enter_context(memory.listening())
        add_streams(
            CallService(self.runner, memory, self.metrics, self.gate), self.metrics, self.gate
        )
        InferenceService(self.core, self.liveness, self.gate)
        add_health(self.gate)
        add_reflection(self.gate)

    async def start(self) -> None:
        """Returns once every stored layer can be called. Call `close` if this fails."""
        self._serve_monitoring()
        self._add_services()
        self.addresses = [self._listen(listener) for listener in self._listeners]
        self._held.push_async_callback(self.core.close)
        devices = self._tasks.start(add_opencl_devices(self.core))
        await asyncio.to_thread(self.core.store.create)
        await self.core.dispatcher.cpu.open()
        await self.catalog.rescan()
        if self.settings.require_device:
            await devices
        await self._grpc.start()
        self._tasks.start(self._intake.guard())
        self._tasks.start(self.gate.outbox.watch())
        self._tasks.start(self._poll("store", self.catalog.rescan))
        for name, reload in self._access.reloaders.items():
            self._tasks.start(self._poll(name, partial(self._reload_access, reload)))
        self.ready = True
        log.info("serving", extra=self._summary())

    async def stop(self) -> None:
        """Lets calls finish, and leaves the connections open for the process's exit to close.

        Calls that are on their way then fail as UNAVAILABLE, which clients retry. gRPC's own
        shutdown would answer them with CANCELLED.
        """
        self.ready = False
        await self.gate.drain(self.settings.drain_seconds)
        await self._release()
        deadline = monotonic() + _SENDING_SECONDS
        while listeners.has_unsent_bytes() and monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        """Ends calls and connections at once, for a process that goes on."""
        await self._grpc.stop(None)
        await self._release()

    def _summary(self) -> dict[str, object]:
        core = self.core
        return {
            "addresses": self.addresses,
            "metrics": self.metrics_address,
            "version": package_version(),
            "layers": len(self.catalog),
            "cpu_threads": core.dispatcher.cpu.info.compute_units,
            "memory_budget": core.host.total,
            "memory_limit": core.memory_limit.nbytes,
            "memory_limit_from": core.memory_limit.source,
        }

    async def _release(self) -> None:
        self._tasks.cancel()
        await self._held.aclose()

    def _listen(self, listener: listeners.Endpoint | Path) -> str:
        if isinstance(listener, Path):
            mode = self.settings.socket_mode
            return listeners.listen_on_socket(self._grpc, listener, mode, self._held)
        return listeners.listen_on_port(self._grpc, listener, self._access.tls())

    def _serve_monitoring(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        if self.settings.metrics:
            registry.register(Exposition(self.core))
            registry.register(ProcessExposition(self.core, self.gate, self._memory, self._access))
        endpoint = listeners.parse_endpoint("--metrics-listen", self.settings.metrics_listen)
        monitoring = MonitoringServer(
            endpoint, registry, self.liveness.problem, lambda: None if self.ready else "not serving"
        )
        self._held.callback(monitoring.close)
        self.metrics_address = str(monitoring.endpoint)

    async def _reload_access(self, reload: Callable[[], bool]) -> bool:
        try:
            return await asyncio.to_thread(reload)
        finally:
            self.gate.review_streams()

    async def _poll(self, source: str, reload: Callable[[], Awaitable[object]]) -> None:
        """Logs a problem once, however long it lasts."""
        complaint = None
        while True:
            await asyncio.sleep(self.settings.rescan_seconds)
            try:
                if await reload():
                    log.info("reloaded", extra={"source": source})
                complaint = None
            except Exception as cause:  # whatever it was, the next look may succeed
                error = as_error(cause)
                if error.message != complaint:
                    log.error("reload_failed", extra={"source": source, "cause": error.message})
                complaint = error.message


async def serve(settings: Settings) -> NoReturn:
    """Runs until SIGTERM or SIGINT, or until a driver is lost, and then ends the process."""
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(BackgroundThreads(_HELPER_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signalled.set)
    server, tasks = Server(settings), Tasks()
    tasks.start(_exit_if_frozen())
    tasks.start(collect_garbage())
    lost = tasks.start(server.liveness.watch(_LOST_SECONDS))
    try:
        starting, told = asyncio.create_task(server.start()), tasks.start(signalled.wait())
        await asyncio.wait([starting, told], return_when="FIRST_COMPLETED")
        if not starting.cancel():  # a large store takes a while to load
            starting.result()
        gc.freeze()  # so that no collection walks the imported modules again
        await asyncio.wait([told, lost], return_when="FIRST_COMPLETED")
        log.info("stopping", extra={"cause": server.liveness.problem() or "signal"})
        await server.stop()
    except BaseException:
        await server.close()
        raise
    log.info("stopped")
    # The interpreter's own exit would shut gRPC down, and wait for a thread that a driver has hung.
    os._exit(0 if signalled.is_set() else 1)


async def _exit_if_frozen() -> None:
    """A driver that hangs with the GIL held stops all Python, but not this timer."""
    while True:
        faulthandler.dump_traceback_later(_FROZEN_SECONDS, exit=True)
        await asyncio.sleep(10)
