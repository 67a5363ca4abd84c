"""What every RPC passes through: authentication, request metrics and error mapping."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any
from weakref import WeakSet

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from convserve.errors import (
    Error,
    Internal,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Stopping,
    Unauthenticated,
    Unimplemented,
)
from convserve.server.observe.metrics import Metrics
from convserve.server.rpc.intake import Intake
from convserve.server.rpc.outbox import LARGE, STALLED_SECONDS, Outbox
from convserve.server.security.access import Access, Role
from convserve.wire.failures import Status, status_of

log = logging.getLogger(__name__)

# Two bytes on the wire can be a hundred once parsed.
MOST_PARSED_BYTES = 8 << 20
_UNCHARGED_BYTES = 4 << 20  # of replies; accounting for them would slow a lone caller
MOST_ANONYMOUS_STREAMS = 256  # health watches, each with a window of unread bytes
_STALLED = f"a result lay unread for {STALLED_SECONDS:g} s while other calls needed its memory."

Context = grpc.aio.ServicerContext[bytes, bytes]


@dataclass(frozen=True, slots=True)
class _Method:
    name: str
    handler: Callable[[Any, Context], Any]
    role: Role | None  # None: open to all, even while the server is stopping
    parse: Callable[[bytes], Message] | None
    takes_stream: bool
    gives_stream: bool


@dataclass(slots=True)
class _OpenStream:
    context: Context
    role: Role | None  # that it needs
    anonymous: bool
    withdrawn: Error | None = None


class Gate(grpc.GenericRpcHandler):
    """To gRPC every method takes a stream, so no request is read before its caller is known."""

    def __init__(
        self,
        server: grpc.aio.Server,
        access: Access,
        metrics: Metrics,
        intake: Intake,
        outbox: Outbox,
    ) -> None:
        self.outbox = outbox
        self._intake = intake
        self.services: dict[str, Any] = {}  # their descriptors
        self.closing = asyncio.Event()
        self.drained = asyncio.Event()
        self.in_flight = 0
        self._methods: dict[str, Any] = {}
        self._access = access
        self._metrics = metrics
        # gRPC's own tasks, which end only when the reply has been written.
        self._admitted: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._health_calls: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._readers: set[asyncio.Task[Any]] = set()
        self._streams: dict[asyncio.Task[Any], _OpenStream] = {}
        server.add_generic_rpc_handlers([self])

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._methods.get(handler_call_details.method)

    def add(
        self,
        service: Any,
        handlers: Mapping[str, Callable[[Any, Context], Any]],
        role: Role | None = "run",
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
            streams = described.client_streaming, described.server_streaming
            method = _Method(name, handler, role, parse, *streams)
            wrap = self._many_replies if method.gives_stream else self._one_reply
            self._methods[f"/{service.full_name}/{name}"] = wrap(method)
            self._metrics.unlabelled.requests[name, "OK"] += 0

    def leave_out(self, service: Any, advice: Mapping[str, str]) -> None:
        """Refuses these methods of a protocol, each with what to do in its place."""

        async def refuse(name: str, _: object, context: Context) -> None:
            error = Unimplemented(f"convserve does not serve {name}; {advice[name]}.")
            await context.abort(*status_of(error))

        for name in advice:
            handler: Any = grpc.stream_unary_rpc_method_handler(partial(refuse, name))
            self._methods[f"/{service.full_name}/{name}"] = handler

    def caller(self, context: Context) -> Hashable:
        """Equal for two calls just if they have the same credentials, or none."""
        return self._access.identity(context)

    async def drain(self, seconds: float) -> None:
        """Refuses new calls, ends streams of requests, and waits for the replies to be written."""
        self.closing.set()
        for reader in self._readers:
            reader.cancel()
        if self._admitted:
            await asyncio.wait(self._admitted, timeout=seconds)
        self.drained.set()
        if self._health_calls:
            await asyncio.wait(self._health_calls, timeout=min(seconds, 1))

    def review_streams(self) -> None:
        """Ends the streams, idle ones too, whose callers have lost their role."""
        for task, stream in self._streams.items():
            if stream.role is not None:
                try:
                    self._access.check(stream.context, stream.role)
                except Error as error:
                    self._end_stream(task, error.with_traceback(None))

    @property
    def open_streams(self) -> int:
        """Of callers with a role. For any thread."""
        return sum(it.role is not None for it in self._streams.copy().values())

    def _end_stream(self, task: asyncio.Task[Any], error: Error) -> None:
        stream = self._streams.get(task)
        if stream is not None and stream.withdrawn is None:
            stream.withdrawn = error
            task.cancel()

    def _one_reply(self, method: _Method) -> Any:
        async def reply(context: Context) -> bytes:
            data = _encoded(await method.handler(await self._request(method, context), context))
            if len(data) >= LARGE and len(data) * len(self._admitted) > _UNCHARGED_BYTES:
                self.outbox.sending(_current_task(), context, len(data))
            return data

        return grpc.stream_unary_rpc_method_handler(self._guarded(method, reply))

    def _many_replies(self, method: _Method) -> Any:
        async def reply(context: Context) -> None:
            replies = method.handler(await self._request(method, context), context)
            stalled = ResourceExhausted(_STALLED, retryable=True)
            end = partial(self._end_stream, _current_task(), stalled)
            begun = False
            async with aclosing(replies):
                async for message in replies:
                    if not begun:  # apart, or no status could follow a first message that stalls
                        await context.send_initial_metadata(())
                        begun = True
                    await self.outbox.write(context, _encoded(message), end)
                    del message  # or an idle stream would hold its last result

        return grpc.stream_stream_rpc_method_handler(self._guarded(method, reply))

    def _guarded(self, method: _Method, reply: Callable[[Context], Any]) -> Callable[..., Any]:
        tasks = self._health_calls if method.role is None else self._admitted
        if method.takes_stream or method.gives_stream:
            reply = partial(self._as_open_stream, method, reply)

        async def guarded(_: object, context: Context) -> Any:
            began, outcome = perf_counter(), "OK"
            self.in_flight += 1
            try:
                self._admit(method, context)
                tasks.add(_current_task())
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
            with suppress(grpc.aio.InternalError):  # the connection has closed meanwhile
                await context.abort(*status)
            return None

        return guarded

    async def _as_open_stream(
        self, method: _Method, reply: Callable[[Context], Any], context: Context
    ) -> Any:
        """Replies while `review_streams` can find the call."""
        anonymous = not self._access.knows(context)
        if (
            anonymous
            and sum(it.anonymous for it in self._streams.values()) >= MOST_ANONYMOUS_STREAMS
        ):
            # After any other status, gRPC's health checkers would shun the server.
            raise Unimplemented(f"{method.name} needs credentials now: too many are open without.")
        task = _current_task()
        stream = self._streams[task] = _OpenStream(context, method.role, anonymous)
        try:
            return await reply(context)
        except asyncio.CancelledError:
            if stream.withdrawn is not None and not task.uncancel():
                raise stream.withdrawn from None
            raise
        finally:
            del self._streams[task]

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
        if method.role is not None:
            self._access.check(context, method.role)
            if self.closing.is_set():
                raise Stopping

    async def _request(self, method: _Method, context: Context) -> Any:
        if method.takes_stream:
            return self._requests(method, context)
        if method.role is None and method.parse and not self._access.knows(context):
            return method.parse(b"")  # reading it would take in a message of any size
        if self.in_flight == 1:  # there is always room for one message
            data: object = await context.read()
        else:
            data = await self._intake.only_message(context, _current_task())
        if not isinstance(data, bytes):
            raise InvalidArgument("the call ended without a request.")
        return data if method.parse is None else _parsed(method.parse, data)

    async def _requests(self, method: _Method, context: Context) -> AsyncIterator[Any]:
        last = None
        while isinstance(data := await self._next(context, last), bytes):
            last = len(data)
            self._admit(method, context)  # a token may be withdrawn while its stream is open
            yield data if method.parse is None else _parsed(method.parse, data)
            del data

    async def _next(self, context: Context, last: int | None) -> object:
        if self.closing.is_set():
            raise Stopping
        self._readers.add(reader := _current_task())
        try:
            return await self._intake.next_message(context, reader, last)
        except asyncio.CancelledError:
            if self.closing.is_set() and not reader.uncancel():
                raise Stopping from None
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


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task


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
