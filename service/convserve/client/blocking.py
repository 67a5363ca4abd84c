"""The client whose methods wait for their result."""

import functools
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from convserve.client import calls, layers
from convserve.client.exchange import Inputs
from convserve.client.session import Session, replies_of
from convserve.client.steps import Deadline, Rpc, Steps, drive
from convserve.client.streams import (
    Frame,
    FrameResult,
    converse,
    draw_on_a_thread,
    read_on_a_thread,
)
from convserve.wire.failures import error_of

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return drive(operation(self, *arguments, **options), self._call)

    functools.update_wrapper(method, operation)
    return method


class Client(Session):
    """A connection to a convserve server. Threads may share one."""

    register = _blocking(layers.register)
    get = _blocking(layers.get)
    list = _blocking(layers.list_layers)
    versions = _blocking(layers.versions)
    rollback = _blocking(layers.rollback)
    delete = _blocking(layers.delete)
    devices = _blocking(layers.devices)
    tune = _blocking(layers.tune)
    run = _blocking(calls.run)
    detect = _blocking(calls.detect)
    run_detailed = _blocking(calls.run_detailed)

    def stream(
        self,
        name: str,
        frames: Iterable[Inputs | Frame],
        *,
        keep: str = "all",
        timeout: float | None = None,
        **options: Any,
    ) -> Iterator[FrameResult]:
        """Runs frames, several at a time, with the options of `run`; results come in order.

        With `keep="all"` a slow reader holds back the reading of `frames`; with "newest" a waiting
        frame is dropped for a newer one. `frames` is read on another thread.
        """
        deadline = Deadline(timeout)
        outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        conversation = drive(
            converse(self, name, keep, options, outgoing.put, deadline), self._call
        )
        call = self._start(grpc, "RunStream", iter(outgoing.get, None), deadline.left())
        make_room = draw_on_a_thread(frames, conversation)
        replies: SimpleQueue[BytesIO | Exception | None] = SimpleQueue()
        read_on_a_thread(replies_of(call, self._hint), replies.put)
        try:
            while isinstance(reply := replies.get(), BytesIO):
                result = conversation.decode(reply)
                for _ in range(conversation.room_made):
                    make_room()
                yield result
            if reply is not None:
                raise reply
        finally:
            call.cancel()
            try:
                drive(conversation.end())
            finally:
                make_room()
        conversation.finish()

    def close(self) -> None:
        """Cancels the calls in flight and releases shared memory."""
        self._close_blocking_parts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, step: Rpc) -> object:
        method, request, timeout, on_reply, layer = step
        try:
            started = self._start(grpc, method, request, timeout, layer)
            if on_reply is None:
                return started if isinstance(request, bytes) else started.result()
        except grpc.RpcError as failed:
            raise error_of(failed, self._hint) from None
        for reply in replies_of(started, self._hint):
            on_reply(reply)
        return None
