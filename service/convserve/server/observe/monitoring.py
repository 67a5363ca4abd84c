"""The plain HTTP port: /metrics, /livez and /readyz."""

import io
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from convserve.errors import FailedPrecondition
from convserve.scheduling.background import giving_way
from convserve.server.rpc.listeners import Endpoint

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 32
_LONGEST_REQUEST = 16 << 10

Probe = Callable[[], str | None]  # gives what is wrong, if anything


class MonitoringServer(socketserver.ThreadingTCPServer):
    """It answers from threads of its own, so also while the event loop cannot."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, endpoint: Endpoint, registry: CollectorRegistry, live: Probe, ready: Probe
    ) -> None:
        self.address_family = socket.AF_INET6 if endpoint.ip.version == 6 else socket.AF_INET
        try:
            super().__init__((str(endpoint.ip), endpoint.port), _Handler)
        except OSError as error:
            message = f"cannot serve metrics on {endpoint}: {error.strerror}."
            raise FailedPrecondition(message) from None
        self.endpoint = endpoint._replace(port=self.server_address[1])
        self.registry = registry
        self.probes = {"/livez": live, "/readyz": ready}
        self.rendering = threading.Lock()  # scrapes take turns, as each competes for the GIL
        self._connections: dict[socket.socket, None] = {}  # the oldest first
        self._free_threads = threading.Semaphore(MOST_CONNECTIONS)
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """When full it hangs up on the oldest, so that idle connections cannot shut probes out."""
        while not self._free_threads.acquire(timeout=0.01):
            for oldest in list(self._connections)[:1]:
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        self._connections[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        del self._connections[request]
        self._free_threads.release()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a scraper that hangs up is no news
            log.exception("scrape_failed")


class _Handler(MetricsHandler):
    server: MonitoringServer
    timeout = 10

    def setup(self) -> None:
        """The library alone would take in six megabytes of headers."""
        super().setup()
        head = bytearray()
        with self.rfile as stream:
            while line := stream.readline(_LONGEST_REQUEST - len(head)):
                head += line
                if line.isspace():
                    break
        self.rfile = io.BytesIO(head)

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if path == "/metrics":
            self.registry, self.wfile, sender = self.server.registry, io.BytesIO(), self.wfile
            try:
                # Into memory, so that a slow scraper holds up no other.
                with self.server.rendering, giving_way():
                    super().do_GET()
                sender.write(self.wfile.getvalue())
            finally:
                self.wfile = sender
        elif path not in self.server.probes:
            self._answer(HTTPStatus.NOT_FOUND, b"There are /metrics, /livez and /readyz.\n")
        elif problem := self.server.probes[path]():
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
        else:
            self._answer(HTTPStatus.OK, b"ok\n")

    def _answer(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds."""
