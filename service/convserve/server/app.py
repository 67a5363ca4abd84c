"""A server from start to stop."""

import asyncio
import faulthandler
import gc
import logging
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic

import grpc
from prometheus_client import CollectorRegistry, ProcessCollector

from convserve.errors import InvalidArgument
from convserve.scheduling.tasks import Tasks
from convserve.server import listeners
from convserve.server.calls import CallService
from convserve.server.core import Core
from convserve.server.exposition import Exposition
from convserve.server.gate import Gate, as_error
from convserve.server.inference import InferenceService
from convserve.server.layers import LayerService
from convserve.server.liveness import Liveness
from convserve.server.monitoring import MonitoringServer
from convserve.server.opencl_devices import add_opencl_devices, check_device_names
from convserve.server.settings import Settings
from convserve.server.shared_memory import SharedMemory
from convserve.server.standard import add_health, add_reflection
from convserve.server.streams import add_streams
from convserve.server.tls import Certificates
from convserve.server.tokens import Tokens

log = logging.getLogger(__name__)

_HELPER_THREADS = 16  # for files and shape checks, so that a slow disk does not take them all
_LOST_SECONDS = 60.0  # Docker and systemd restart a process that exits, not one that is unwell
_FROZEN_SECONDS = 300.0
_MOST_UNSEEN_CALLS = 20_000


class Server:
    """Create it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._listeners = [listeners.parse_listener(address) for address in settings.listen]
        self._check_exposure()
        check_device_names(settings)
        self._tokens = Tokens(settings.token_file) if settings.token_file else None
        self._certificates = None
        if settings.tls_cert and settings.tls_key:
            files = settings.tls_cert, settings.tls_key, settings.tls_client_ca
            self._certificates = Certificates(*files)
        self.core = core = Core(settings)
        self.runner, self.catalog, self.metrics = core.runner, core.catalog, core.metrics
        self.liveness = Liveness(core.router.stations, settings.device_timeout)
        self.ready = False
        self.addresses: list[str] = []
        self.metrics_address = ""
        self._grpc = grpc.aio.server(options=_grpc_options(settings))
        self.gate = Gate(self._grpc, self._tokens, self.metrics)
        self._held = ExitStack()  # closed when the server has stopped
        self._tasks = Tasks()

    def _add_services(self) -> None:
        LayerService(self.core, self.gate)
        memory = SharedMemory(self.settings)
        if memory.path is not None:
            self._held.enter_context(memory.listening())
        add_streams(CallService(self.runner, memory, self.metrics, self.gate), self.gate)
        InferenceService(self.core, self.liveness, self.gate)
        add_health(self.gate)
        add_reflection(self.gate)

    async def start(self) -> None:
        """Returns once every stored layer can be called. Call `stop` even if this fails."""
        self._serve_monitoring()
        self._add_services()
        self.addresses = [self._listen(listener) for listener in self._listeners]
        devices = self._tasks.start(add_opencl_devices(self.core))
        await asyncio.to_thread(self.core.store.create)
        await self.core.router.cpu.open()
        await self.catalog.rescan()
        if self.settings.require_device:
            await devices
        await self._grpc.start()
        self._tasks.start(self._poll("store", self.catalog.rescan))
        for name, source in (("tokens", self._tokens), ("certificates", self._certificates)):
            if source is not None:
                self._tasks.start(self._poll(name, partial(asyncio.to_thread, source.reload)))
        self.ready = True
        log.info("serving", extra={"addresses": self.addresses, "metrics": self.metrics_address})

    async def stop(self) -> None:
        """The port stays open while calls drain, so that health can say NOT_SERVING."""
        self.ready = False
        self.gate.close()
        deadline = monotonic() + self.settings.drain_seconds
        while self.gate.in_flight and monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self._grpc.stop(max(0.0, deadline - monotonic()))
        self._tasks.cancel()
        await self.core.close()
        self._held.close()

    def _check_exposure(self) -> None:
        settings = self.settings
        for it in self._listeners:
            if isinstance(it, Path) or it.ip.is_loopback or settings.tls_client_ca:
                continue
            if not (settings.token_file or settings.allow_unauthenticated):
                raise InvalidArgument(
                    f"--listen {it} is beyond loopback, and anyone who reaches it could run, "
                    "replace and delete layers. Pass --token-file or --tls-client-ca, or else "
                    "--allow-unauthenticated."
                )
            if settings.token_file and not settings.tls_cert:
                log.warning("tokens_without_tls", extra={"address": str(it)})

    def _listen(self, listener: listeners.Endpoint | Path) -> str:
        if isinstance(listener, Path):
            mode = self.settings.socket_mode
            return listeners.listen_on_socket(self._grpc, listener, mode, self._held)
        tls = self._certificates.credentials() if self._certificates else None
        return listeners.listen_on_port(self._grpc, listener, tls)

    def _serve_monitoring(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        if self.settings.metrics:
            registry.register(Exposition(self.core))
        endpoint = listeners.parse_endpoint("--metrics-listen", self.settings.metrics_listen)
        monitoring = MonitoringServer(
            endpoint, registry, self.liveness.problem, lambda: None if self.ready else "not serving"
        )
        self._held.callback(monitoring.close)
        self.metrics_address = str(monitoring.endpoint)

    async def _poll(self, source: str, reload: Callable[[], Awaitable[object]]) -> None:
        """Keeps what it has while the files are unusable, and says so once."""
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


def _grpc_options(settings: Settings) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        ("grpc.max_send_message_length", -1),
        # Past 1,000 calls that Python has yet to see, gRPC would cancel some, health checks too.
        ("grpc.server.max_pending_requests", _MOST_UNSEEN_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _MOST_UNSEEN_CALLS),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        ("grpc.max_connection_age_ms", int(1000 * settings.max_connection_age)),
    ]


async def serve(settings: Settings) -> int:
    """Runs until SIGTERM or SIGINT, or until a driver is lost. Returns the exit status."""
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_HELPER_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signalled.set)
    server, tasks = Server(settings), Tasks()
    tasks.start(_exit_if_frozen())
    lost = tasks.start(server.liveness.watch(_LOST_SECONDS))
    try:
        await server.start()
        gc.freeze()  # so that no collection walks the imported modules again
        await asyncio.wait([tasks.start(signalled.wait()), lost], return_when="FIRST_COMPLETED")
        log.info("stopping", extra={"cause": server.liveness.problem() or "signal"})
    finally:
        await server.stop()
    log.info("stopped")
    return 0 if signalled.is_set() else 1


async def _exit_if_frozen() -> None:
    """A driver that hangs with the GIL held stops all Python, but not this timer."""
    while True:
        faulthandler.dump_traceback_later(_FROZEN_SECONDS, exit=True)
        await asyncio.sleep(10)
