"""The options that say how to reach a server."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from convserve.cli.options import grouped, option
from convserve.errors import Unavailable

if TYPE_CHECKING:
    from convserve.client import Client

DEFAULT_SERVER = "localhost:50051"
_START_SECONDS = 5.0


def _option(name: str, metavar: str | None, help: str) -> Any:
    variable = "CONVSERVE_" + name.upper().replace("-", "_")
    return option(metavar, help, f"--{name}", envvar=variable)


@dataclass(frozen=True)
class Connection:
    server: Annotated[
        str | None,
        _option("server", "ADDRESS", f"HOST:PORT or unix:PATH.  [default: {DEFAULT_SERVER}]"),
    ] = None
    timeout: Annotated[float | None, _option("timeout", "SECONDS", "For each call.")] = None
    token: Annotated[
        str | None, _option("token", "TOKEN", "A bearer token; safer in CONVSERVE_TOKEN.")
    ] = None
    tls: Annotated[bool, _option("tls", None, "Use TLS. The three files imply it.")] = False
    ca_file: Annotated[Path | None, _option("ca-file", "FILE", "Certificates to trust.")] = None
    cert_file: Annotated[Path | None, _option("cert-file", "FILE", "For mutual TLS.")] = None
    key_file: Annotated[Path | None, _option("key-file", "FILE", "That certificate's key.")] = None
    server_name: Annotated[
        str | None, _option("server-name", "HOST", "The name in the server's certificate.")
    ] = None

    def open(self, **more: Any) -> "Client":
        from convserve.client import Client

        settings = {name: value for name, value in vars(self).items() if name != "server"}
        return Client(self.server or DEFAULT_SERVER, **settings, **more)

    def wait_for_start(self, client: "Client") -> None:
        """Gives a server that was started a moment ago the time to begin listening."""
        end = time.monotonic() + min(_START_SECONDS, self.timeout or _START_SECONDS)
        while time.monotonic() < end:
            with suppress(Unavailable):
                client.list()
                return


connected = grouped("connection", Connection)
