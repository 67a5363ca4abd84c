"""What every RPC passes through: authentication, request metrics and error mapping."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from convserve.errors import (
    Error,
    Internal,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from convserve.server.metrics import Metrics
from convserve.server.tokens import Tokens
from convserve.wire.failures import Status, status_of

log = logging.getLogger(__name__)

# Two bytes on the wire can be a hundred once parsed.
MOST_PARSED_BYTES = 8 << 20

Context = grpc.aio.ServicerContext[bytes, bytes]
Role = Literal["run", "admin"] | None  # None: open to all, even while the server is stopping


@dataclass(frozen=True, slots=True)
class _Method:
    name: str
    handler: Callable[[Any, Context], Any]
    role: Role
    parse: Callable[[bytes], Message] | None
    takes_stream: bool


class Gate(grpc.GenericRpcHandler):
    """To gRPC every method takes a stream, so no request is read before its caller is known."""

    def __init__(self, server: grpc.aio.Server, tokens: Tokens | None, metrics: Metrics) -> None:
        self.services: dict[str, Any] = {}  # their descriptors
        self.closing = asyncio.Event()
        self.in_flight = 0
        self._methods: dict[str, Any] = {}
        self._tokens = tokens
        self._metrics = metrics
        self._readers: set[asyncio.Task[Any]] = set()
        server.add_generic_rpc_handlers([self])

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._methods.get(handler_call_details.method)

    def add(
        self,
        service: Any,
        handlers: Mapping[str, Callable[[Any, Context], Any]],
        role: Role = "run",
        raw: bool = False,
    ) -> None:
        """Serves some methods of the service with this descriptor.

        A handler takes a request or an iterator of them, as bytes if `raw`, and a context.
        It returns or yields messages or bytes, and raises our own errors.
        """
        self.services[service.full_name] = service
        for name, handler in handlers.items():
            described = service.methods_by_name[name]
            parse = None if raw else GetMessageClass(described.input_type).FromString
            method = _Method(name, handler, role, parse, described.client_streaming)
            wrap = self._many_replies if described.server_streaming else self._one_reply
            self._methods[f"/{service.full_name}/{name}"] = wrap(method)
            self._metrics.requests[name, "OK"] += 0

    def close(self) -> None:
        """Refuses new calls, and makes every stream of requests raise Unavailable."""
        self.closing.set()
        for reader in self._readers:
            reader.cancel()

    def _one_reply(self, method: _Method) -> Any:
        async def reply(context: Context) -> bytes:
            return _encoded(await method.handler(await self._request(method, context), context))

        return grpc.stream_unary_rpc_method_handler(self._guarded(method, reply))

    def _many_replies(self, method: _Method) -> Any:
        async def reply(context: Context) -> None:
            replies = method.handler(await self._request(method, context), context)
            async with aclosing(replies):
                async for message in replies:
                    await context.write(_encoded(message))

        return grpc.stream_stream_rpc_method_handler(self._guarded(method, reply))

    def _guarded(self, method: _Method, reply: Callable[[Context], Any]) -> Callable[..., Any]:
        async def guarded(_: object, context: Context) -> Any:
            began, outcome = perf_counter(), "OK"
            self.in_flight += 1
            try:
                return await reply(context)
            except asyncio.CancelledError:
                outcome = _why_ended(context)
                raise
            except Exception as error:
                status = self._status(method, error, context)
                outcome = status.code.name
            finally:
                self.in_flight -= 1
                self._metrics.request(method.name, outcome, perf_counter() - began)
            # Out here the error is gone, and with it the frames that hold the request.
            return await context.abort(*status)

        return guarded

    def _status(self, method: _Method, error: Exception, context: Context) -> Status:
        if isinstance(error, Unauthenticated):
            self._metrics.reject("unauthenticated")
        elif isinstance(error, PermissionDenied):
            self._metrics.reject("forbidden")
        if isinstance(error, grpc.aio.BaseError):  # a write to a caller who has gone
            return Status(grpc.StatusCode[_why_ended(context)], "", ())
        refusal = as_error(error)
        log.debug("refused", extra={"method": method.name, "status": refusal.code.name})
        return status_of(refusal)

    def _admit(self, method: _Method, context: Context) -> None:
        if method.role is None:
            return
        if self._tokens is not None:
            self._tokens.check(context.invocation_metadata() or (), method.role)
        if self.closing.is_set():
            raise _stopping()

    async def _request(self, method: _Method, context: Context) -> Any:
        self._admit(method, context)
        if method.takes_stream:
            return self._requests(method, context)
        data = await context.read()
        if not isinstance(data, bytes):
            raise InvalidArgument("the call ended without a request.")
        return data if method.parse is None else _parsed(method.parse, data)

    async def _requests(self, method: _Method, context: Context) -> AsyncIterator[Any]:
        while isinstance(data := await self._next(context), bytes):
            self._admit(method, context)  # a token may be withdrawn while its stream is open
            yield data if method.parse is None else _parsed(method.parse, data)

    async def _next(self, context: Context) -> object:
        reader = asyncio.current_task()
        if self.closing.is_set() or reader is None:
            raise _stopping()
        self._readers.add(reader)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if self.closing.is_set() and not reader.uncancel():
                raise _stopping() from None
            raise
        finally:
            self._readers.discard(reader)


def as_error(error: Exception) -> Error:
    """What to tell the caller. Anything but an error of ours is a bug, and is logged."""
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return ResourceExhausted("the server is out of memory.", retryable=True)
    log.error("internal_error", exc_info=error)
    return Internal(f"the server failed with {type(error).__name__}; its log has the details.")


def _stopping() -> Unavailable:
    return Unavailable("the server is stopping.")


def _why_ended(context: Context) -> str:
    left = context.time_remaining()
    # The caller's own timer fires a moment before ours.
    return "DEADLINE_EXCEEDED" if left is not None and left < 0.01 else "CANCELLED"


def _parsed(parse: Callable[[bytes], Message], data: bytes) -> Message:
    if len(data) > MOST_PARSED_BYTES:
        raise ResourceExhausted(
            f"the message has {len(data)} bytes; one that is not a call may have "
            f"{MOST_PARSED_BYTES}. Send weights in chunks."
        )
    try:
        return parse(data)
    except DecodeError as error:
        raise InvalidArgument(f"the request is not a valid message: {error}") from None


def _encoded(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()
