"""Where the servers are and how to reach them: a gRPC channel's target, options and credentials."""

import ipaddress
import os
import socket
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import grpc

from convserve.errors import InvalidArgument, Unavailable, invalid, shown

FilePath = str | os.PathLike[str]

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),
    # gRPC gives up retrying once a request passes its buffer or a reply has begun. Ours does not.
    ("grpc.enable_retries", 0),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # A replica that has restarted may be the only one, so it is found before a call's retries end.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    # Each client has its own connections, and so inherits no other's back-off.
    ("grpc.use_local_subchannel_pool", 1),
)


class Endpoint(NamedTuple):
    target: str
    credentials: grpc.ChannelCredentials | None
    options: tuple[tuple[str, str | int], ...]

    def open(self, api: Any) -> Any:
        """A channel of `api`, which is `grpc` or `grpc.aio`."""
        if self.credentials is None:
            return api.insecure_channel(self.target, self.options)
        return api.secure_channel(self.target, self.credentials, self.options)


def endpoint_of(
    address: str | Sequence[str],
    credentials: grpc.ChannelCredentials | None,
    server_name: str | None,
) -> Endpoint:
    addresses = list(address) if isinstance(address, list | tuple) else [address]
    if not addresses or not all(isinstance(it, str) and it.strip() for it in addresses):
        raise invalid("address", address, "HOST:PORT, unix:PATH or a list of either kind")
    targets = [str(it).strip() for it in addresses]
    if any(it.startswith(("http://", "https://", "grpc://")) for it in targets):
        raise invalid("address", address, "HOST:PORT without a scheme")
    if len(targets) == 1:
        target = targets[0]
    elif all(it.startswith("unix:") for it in targets):
        target = "unix:" + ",".join(os.path.abspath(urlsplit(it).path) for it in targets)
    else:
        target = "ipv6:" + ",".join(found for it in targets for found in _resolve(it))
        server_name = server_name or urlsplit(f"//{targets[0]}").hostname
    authority = (("grpc.default_authority", server_name),) if server_name else ()
    return Endpoint(target, credentials, _OPTIONS + authority)


def for_cleartext_token(endpoint: Endpoint) -> Endpoint:
    """Raises unless all that is sent to the endpoint stays on this box."""
    scheme, _, rest = endpoint.target.partition(":")
    places = rest.rpartition("/")[2] if scheme in ("dns", "ipv4", "ipv6") else endpoint.target
    if scheme not in ("unix", "unix-abstract") and not all(map(_is_loopback, places.split(","))):
        raise InvalidArgument(
            f"without TLS, the token could be read on its way to {shown(endpoint.target)}. Pass "
            "ca_file or tls=True (--ca-file, --tls). If something else encrypts the way, such as "
            "a service mesh, pass allow_cleartext_tokens=True (--allow-cleartext-tokens)."
        )
    # gRPC sends even calls to localhost through $http_proxy.
    return endpoint._replace(options=(*endpoint.options, ("grpc.enable_http_proxy", 0)))


def _is_loopback(address: str) -> bool:
    """No name but localhost counts, since another may resolve elsewhere later."""
    try:
        host = urlsplit(f"//{address}").hostname or ""
        ip = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return False
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def connection_hint(endpoint: Endpoint, has_certificate: bool) -> str:
    """What may be wrong when a server hangs up. gRPC says only that the socket closed."""
    if endpoint.target.startswith("unix"):
        return "A Unix socket has no TLS." if endpoint.credentials else ""
    if endpoint.credentials is None:
        return "If the server uses TLS, pass its certificate as ca_file (--ca-file)."
    if has_certificate:
        return "One end may not trust the other's certificate, or the server may not use TLS."
    return (
        "The server may need a client certificate: pass cert_file and key_file (--cert-file, "
        "--key-file). Or ca_file does not vouch for the server's own, or it does not use TLS."
    )


def _resolve(address: str) -> list[str]:
    """gRPC takes a list only of numeric addresses of one family, so IPv4 is written as IPv6."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    except ValueError:
        raise invalid("an address", address, "HOST:PORT, unless all are unix:PATH") from None
    except OSError as error:
        raise Unavailable(f"cannot resolve {shown(address)}: {error.strerror}.") from None
    mapped = {socket.AF_INET: "::ffff:"}
    return [f"[{mapped.get(family, '')}{place[0]}]:{parts.port}" for family, *_, place in found]


def tls_credentials(
    ca_file: FilePath | None, cert_file: FilePath | None, key_file: FilePath | None
) -> grpc.ChannelCredentials:
    if (cert_file is None) != (key_file is None):
        raise InvalidArgument("cert_file and key_file go together; only one was given.")
    # gRPC would only log a bad file, and fail every call as UNAVAILABLE.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file is not None:
            field = f"ca_file {shown(str(ca_file))}"
            context.load_verify_locations(ca_file)
        if cert_file is not None:
            field = f"cert_file {shown(str(cert_file))} with key_file {shown(str(key_file))}"
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        raise InvalidArgument(f"cannot load {field} as PEM: {error.strerror}.") from None
    files = (ca_file, key_file, cert_file)
    return grpc.ssl_channel_credentials(*(Path(it).read_bytes() if it else None for it in files))


def token_metadata(token: str | None) -> tuple[tuple[str, str], ...] | None:
    if token is None:
        return None
    if not (isinstance(token, str) and token.isascii() and token.strip().isprintable()):
        raise InvalidArgument("token is not one line of ASCII text.")
    return (("authorization", f"Bearer {token.strip()}"),)
