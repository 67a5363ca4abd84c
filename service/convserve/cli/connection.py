"""The options that say how to reach a server."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from convserve.cli.options import grouped, option
from convserve.errors import InvalidArgument, Unavailable, shown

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
        _option(
            "server",
            "ADDRESS",
            f"The server's HOST:PORT or unix:PATH.  [default: {DEFAULT_SERVER}]",
        ),
    ] = None
    timeout: Annotated[
        float | None, _option("timeout", "SECONDS", "How long to wait for each call.")
    ] = None
    token: Annotated[
        str | None, _option("token", "TOKEN", "A bearer token; safer in CONVSERVE_TOKEN.")
    ] = None
    tls: Annotated[
        bool, _option("tls", None, "Use TLS. Any of the next three flags implies it.")
    ] = False
    ca_file: Annotated[Path | None, _option("ca-file", "FILE", "Certificates to trust.")] = None
    cert_file: Annotated[
        Path | None, _option("cert-file", "FILE", "Your client certificate, for mutual TLS.")
    ] = None
    key_file: Annotated[Path | None, _option("key-file", "FILE", "That certificate's key.")] = None
    server_name: Annotated[
        str | None,
        _option("server-name", "HOST", "The name to expect in the server's certificate."),
    ] = None
    credentials_dir: Annotated[
        Path | None,
        _option("credentials-dir", "DIR", "Take the token and --ca-file from a server's folder."),
    ] = None
    allow_cleartext_tokens: Annotated[
        bool, _option("allow-cleartext-tokens", None, "Send the token beyond loopback without TLS.")
    ] = False

    def open(self, **more: Any) -> "Client":
        from convserve.client import Client

        settings = dict(vars(self))
        address = settings.pop("server") or DEFAULT_SERVER
        if folder := settings.pop("credentials_dir"):
            token, certificate = _credentials_in(folder.expanduser())
            settings["token"] = self.token or token
            if not address.startswith("unix:"):
                settings["ca_file"] = self.ca_file or certificate
        return Client(address, **settings, **more)

    def wait_for_start(self, client: "Client") -> None:
        """Gives a server that was started a moment ago the time to begin listening."""
        end = time.monotonic() + min(_START_SECONDS, self.timeout or _START_SECONDS)
        while time.monotonic() < end:
            with suppress(Unavailable):
                client.list()
                return


def _credentials_in(folder: Path) -> tuple[str | None, Path | None]:
    """The folder's most powerful token, and its certificate. A server may have made neither."""
    from convserve.server.security.first_start import CERTIFICATE, TOKENS
    from convserve.server.security.tokens import parse_tokens

    try:
        files = os.listdir(folder)
        roles, _ = parse_tokens((folder / TOKENS).read_bytes() if TOKENS in files else b"")
    except OSError as error:
        raise InvalidArgument(
            f"cannot read --credentials-dir {shown(str(folder))}: {error.strerror}."
        ) from None
    token = max(roles, key=lambda it: roles[it] == "admin", default=None)
    return token, folder / CERTIFICATE if CERTIFICATE in files else None


connected = grouped("connection", Connection)
