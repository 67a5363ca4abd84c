"""The client whose methods are awaited.

Calls that stream their requests use gRPC's blocking API on a thread. grpc.aio reports INTERNAL
in place of the server's status whenever that arrives during a write.
"""

import asyncio
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from io import BytesIO
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from convserve.client import calls, layers
from convserve.client.exchange import Inputs
from convserve.client.session import Session, replies_of
from convserve.client.steps import Deadline, Rpc, Step, Steps, Wait
from convserve.client.streams import (
    Conversation,
    Frame,
    FrameResult,
    converse,
    draw_on_a_thread,
    read_on_a_thread,
)
from convserve.errors import Cancelled
from convserve.wire.failures import error_of

P = ParamSpec("P")
T = TypeVar("T")
Frames = Iterable[Inputs | Frame] | AsyncIterable[Inputs | Frame]


def _awaited(
    operation: Callable[Concatenate[Session, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await self._drive(operation(self, *arguments, **options))

    functools.update_wrapper(method, operation)
    return method


class AsyncClient(Session):
    """`Client` for asyncio. It belongs to the event loop of its first call."""

    register = _awaited(layers.register)
    get = _awaited(layers.get)
    list = _awaited(layers.list_layers)
    versions = _awaited(layers.versions)
    rollback = _awaited(layers.rollback)
    delete = _awaited(layers.delete)
    devices = _awaited(layers.devices)
    tune = _awaited(layers.tune)
    run = _awaited(calls.run)
    detect = _awaited(calls.detect)
    run_detailed = _awaited(calls.run_detailed)

    async def stream(
        self,
        name: str,
        frames: Frames,
        *,
        keep: str = "all",
        timeout: float | None = None,
        **options: Any,
    ) -> AsyncIterator[FrameResult]:
        """As `Client.stream`, for `async for`. `frames` may be asynchronous too."""
        deadline = Deadline(timeout)
        outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        conversation = await self._drive(
            converse(self, name, keep, options, outgoing.put, deadline)
        )
        call = self._start(grpc, "RunStream", iter(outgoing.get, None), deadline.left())
        if isinstance(frames, AsyncIterable):
            room = asyncio.Semaphore(conversation.window - 1)
            drawing = asyncio.create_task(self._draw(frames, conversation, room))
            make_room: Callable[[], None] = room.release
        else:  # it may wait for a camera, which would stop the loop
            drawing, make_room = None, draw_on_a_thread(frames, conversation)
        replies: asyncio.Queue[BytesIO | Exception | None] = asyncio.Queue()
        post = asyncio.get_running_loop().call_soon_threadsafe
        read_on_a_thread(replies_of(call, self._hint), lambda it: post(replies.put_nowait, it))
        try:
            while isinstance(reply := await replies.get(), BytesIO):
                result = conversation.decode(reply)
                for _ in range(conversation.room_made):
                    make_room()
                yield result
            if reply is not None:
                raise reply
        finally:
            call.cancel()
            if drawing is not None:
                drawing.cancel()
            try:
                await self._drive(conversation.end())
            finally:
                make_room()
        conversation.finish()

    async def close(self) -> None:
        """Cancels the calls in flight and releases shared memory."""
        self._close_blocking_parts()
        if grpc.aio in self._channels:
            await self._channels[grpc.aio].close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _draw(
        self,
        frames: AsyncIterable[Inputs | Frame],
        conversation: Conversation,
        room: asyncio.Semaphore,
    ) -> None:
        with conversation.drawing():
            async for frame in frames:
                await self._drive(conversation.offer(frame))
                await (room.acquire() if conversation.keeps_all else asyncio.sleep(0))

    async def _drive(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    result = await self._perform(step)
                except (Exception, asyncio.CancelledError) as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value

    async def _perform(self, step: Step) -> object:
        if isinstance(step, Wait):
            try:
                return await asyncio.wait_for(asyncio.wrap_future(step.future), step.timeout)
            except TimeoutError:
                raise step.too_late() from None
        if not isinstance(step, Rpc):
            await asyncio.sleep(step)
            return None
        uploads = not isinstance(step.request, bytes)
        api = grpc if uploads else grpc.aio
        call = self._start(api, step.method, step.request, step.timeout, step.layer)
        try:
            if uploads:
                return await asyncio.to_thread(call.result)
            if step.on_reply is None:
                return await call
            async for reply in call:
                step.on_reply(reply)
        except grpc.RpcError as failed:
            raise error_of(failed, self._hint) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is not None and not task.cancelling():
                raise Cancelled("the client was closed during the call.") from None
            raise
        finally:
            call.cancel()
        return None
