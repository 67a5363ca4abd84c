"""What the blocking and the asynchronous client have in common.

Each method is written once, as a generator that yields the RPCs and pauses it needs and is sent
their results. The two clients differ only in how they carry those out.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from numpy.typing import DTypeLike

from convserve.checks import Array
from convserve.client.endpoint import (
    FilePath,
    connection_hint,
    endpoint_of,
    for_cleartext_token,
    tls_credentials,
    token_metadata,
)
from convserve.client.regions import Regions
from convserve.client.steps import Deadline, Rpc, Steps
from convserve.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    Stopping,
    Unavailable,
    invalid,
)
from convserve.v1 import service_pb2 as pb
from convserve.wire import announcement
from convserve.wire.failures import error_of
from convserve.wire.heap import keep_freed_memory_for

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_SERVICE = pb.DESCRIPTOR.services_by_name["ConvService"]
# Their replies come as BytesIO, which hands its bytes over to arrays without a copy.
_WITH_OUTPUTS = "Run", "RunStream"
# Seconds before each further attempt. Round robin takes the first ones to other replicas.
_RETRY_PAUSES = (0.0, 0.02, 0.15, 0.5)
# A draining replica stays in the rotation, so with many callers any try may go to it again.
_MOST_TRIES_AT_STOPPING_SERVERS = 40


class Session:
    def __init__(
        self,
        address: str | Sequence[str] = "localhost:50051",
        *,
        timeout: float | None = None,
        token: str | None = None,
        tls: bool = False,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
        server_name: str | None = None,
        shared_memory: bool | FilePath = False,
        allow_cleartext_tokens: bool = False,
        keep_freed_memory: bool = True,
    ) -> None:
        """`address` is HOST:PORT, unix:PATH, or a list of replicas that take calls in turn.

        `timeout` is for every call that gives none, streams aside. Any of the PEM files implies
        `tls`; `server_name` is the name to expect in the server's certificate. `shared_memory`
        is True, or the path of the server's socket for it where that is mounted elsewhere.
        A token leaves the box without TLS only with `allow_cleartext_tokens`.
        With `keep_freed_memory`, large messages make this process's malloc hold on to some memory.
        """
        secure = tls or ca_file or cert_file or key_file
        credentials = tls_credentials(ca_file, cert_file, key_file) if secure else None
        self._endpoint = endpoint_of(address, credentials, server_name)
        self._metadata = token_metadata(token)
        if token is not None and not (secure or allow_cleartext_tokens):
            self._endpoint = for_cleartext_token(self._endpoint)
        self._hint = connection_hint(self._endpoint, cert_file is not None)
        self._timeout = timeout
        self._regions: Regions | None = None
        if shared_memory:
            if not isinstance(address, str) and len(address) > 1:
                raise InvalidArgument("shared_memory needs one address: a region has one server.")
            self._regions = Regions("" if shared_memory is True else os.fspath(shared_memory))
        self._channels: dict[Any, Any] = {}
        self._methods: dict[str, Any] = {}
        self._closed = False
        self._descriptions: dict[tuple[object, ...], bytes] = {}
        self._heap_suits = 0 if keep_freed_memory else math.inf  # messages up to this size
        self._lock = threading.Lock()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Array:
        """An array in shared memory. As an input or as `out`, it and its slices are not copied."""
        if self._regions is None:
            raise FailedPrecondition("empty() needs a client made with shared_memory=True.")
        return self._regions.empty(shape, dtype)

    def _start(
        self, api: Any, method: str, request: object, timeout: float | None, layer: str = ""
    ) -> Any:
        """A call through `api`, which is `grpc` or `grpc.aio`. An upload gives a future."""
        if timeout == 0:  # gRPC rounds a deadline up, and a small call may fit into that
            raise DeadlineExceeded("the deadline had passed before the call was sent.")
        start = self._methods.get(method) or self._bind(api, method)
        metadata = self._metadata
        if layer and isinstance(request, bytes) and len(request) >= announcement.SMALLEST:
            metadata = (*(metadata or ()), announcement.announce(len(request), layer))
        try:
            return start(request, timeout=timeout, metadata=metadata)
        except ValueError:  # gRPC's word for a channel that another thread has just closed
            self._check_open()
            raise

    def _exchanged(self, sent: int = 0, reply: BytesIO | None = None) -> int:
        """Told of each call's messages. Returns their size together."""
        nbytes = sent + (reply.seek(0, os.SEEK_END) if reply else 0)
        if nbytes > self._heap_suits:
            self._heap_suits = nbytes
            keep_freed_memory_for(nbytes)
        return nbytes

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPrecondition("the client is closed.")

    def _bind(self, api: Any, method: str) -> Any:
        described = _SERVICE.methods_by_name[method]
        sides = (described.client_streaming, described.server_streaming)
        kind = "_".join("stream" if streams else "unary" for streams in sides)
        with self._lock:
            self._check_open()
            if api not in self._channels:
                self._channels[api] = self._endpoint.open(api)
            path = f"/{_SERVICE.full_name}/{method}"
            reader = BytesIO if method in _WITH_OUTPUTS else None
            start = getattr(self._channels[api], kind)(path, None, reader, _registered_method=True)
            return self._methods.setdefault(
                method, start.future if kind == "stream_unary" else start
            )

    def _close_blocking_parts(self) -> None:
        with self._lock:
            self._closed = True
            self._methods.clear()
        if grpc in self._channels:
            self._channels[grpc].close()
        if self._regions is not None:
            self._regions.close()

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else timeout)


def replies_of(call: Any, hint: str) -> Iterator[Any]:
    """Of a blocking call that streams them. Leaving early cancels it."""
    try:
        yield from call
    except grpc.RpcError as failed:
        raise error_of(failed, hint) from None
    finally:
        call.cancel()


def retrying(attempt: Callable[[], Steps[T]], deadline: Deadline) -> Steps[T]:
    """Tries again while no server answers. Every RPC may be repeated safely."""
    failures = refusals = 0
    while True:
        try:
            return (yield from attempt())
        except Unavailable as error:
            if isinstance(error, Stopping) and refusals < _MOST_TRIES_AT_STOPPING_SERVERS:
                refusals, pause = refusals + 1, 0.0
            elif failures < len(_RETRY_PAUSES):
                failures, pause = failures + 1, _RETRY_PAUSES[failures]
            else:
                raise
            left = deadline.left()
            if left is not None and left <= pause:
                raise
        yield pause


def ask(method: str, request: Message, reply: type[M], deadline: Deadline) -> Steps[M]:
    def attempt() -> Steps[M]:
        return reply.FromString((yield Rpc(method, request.SerializeToString(), deadline.left())))

    return retrying(attempt, deadline)


def text(field: str, value: object) -> str:
    """What protobuf can take for a string field; None is its default."""
    if value is None:
        return ""
    if not isinstance(value, str) or not value.isprintable():
        raise invalid(field, value, "a name")
    return value
