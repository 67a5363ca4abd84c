"""Addresses, and taking them so that a second server cannot."""

import fcntl
import ipaddress
import os
import socket
import stat
import termios
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import grpc

from convserve.errors import FailedPrecondition, invalid, shown

_LONGEST_SOCKET_PATH = 107


class Endpoint(NamedTuple):
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"


def parse_endpoint(flag: str, address: str) -> Endpoint:
    """A name stands for one address: given several, gRPC is content if any one is free."""
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise invalid(flag, address, "HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051")
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise invalid(flag, address, f"a host that can be found ({error})") from None
    *_, first = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Endpoint(ipaddress.ip_address(first[0]), int(port))


def parse_listener(address: str) -> Endpoint | Path:
    if not address.startswith("unix:"):
        return parse_endpoint("--listen", address)
    path = address.removeprefix("unix:").removeprefix("//")
    if not 0 < len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        raise invalid("--listen", address, f"a path of 1 to {_LONGEST_SOCKET_PATH} bytes")
    return Path(path)


@contextmanager
def claim_socket(path: Path) -> Iterator[None]:
    """Holds the right to a Unix socket's path. gRPC would take over a live one in silence."""
    refusal = f"cannot listen on {shown(str(path))}"
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(open(f"{path}.lock", "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPrecondition(f"{refusal}: another server has it.") from None
        except OSError as error:
            raise FailedPrecondition(f"{refusal}: {error.strerror}.") from None
        if path.exists() and not _is_dead_socket(path):
            raise FailedPrecondition(f"{refusal}: a file or another program's socket is there.")
        path.unlink(missing_ok=True)
        stack.callback(path.unlink, missing_ok=True)
        yield


def _is_dead_socket(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError) and path.is_socket()
    return False


def listen_on_socket(server: grpc.aio.Server, path: Path, mode: int, held: AsyncExitStack) -> str:
    held.enter_context(claim_socket(path))
    address = f"unix:{path}"
    with _binding(address):
        server.add_insecure_port(address)
    path.chmod(mode)
    return address


def listen_on_port(
    server: grpc.aio.Server, endpoint: Endpoint, tls: grpc.ServerCredentials | None
) -> str:
    address = str(endpoint)
    with _binding(address):
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    return str(endpoint._replace(port=port))


def has_unsent_bytes() -> bool:
    """Whether a peer has yet to receive something, so that exiting might cut a reply short."""
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # a file, or a socket that listens
                if descriptor > 2 and any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4))):
                    return True
    return False


def hang_up(peer: str) -> None:
    """Closes the TCP connection that gRPC knows by this name. Unix sockets' peers have none."""
    family, _, address = unquote(peer).partition(":")
    if family not in ("ipv4", "ipv6"):
        return
    host, _, port = address.rpartition(":")
    wanted = host.strip("[]").partition("%")[0], int(port)
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    with socket.socket(fileno=os.dup(descriptor)) as link:
                        if link.family != socket.AF_UNIX and _peer_of(link) == wanted:
                            link.shutdown(socket.SHUT_RDWR)


def _peer_of(link: socket.socket) -> tuple[str, int]:
    host, port, *_ = link.getpeername()
    return host.removeprefix("::ffff:").partition("%")[0], port


@contextmanager
def _binding(address: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        why = "it is in use, or is not this machine's, or is not permitted"
        raise FailedPrecondition(f"cannot listen on {address}: {why}.") from None
