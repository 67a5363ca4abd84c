"""The RunStream RPC. An idle stream is two waiting tasks, and holds no worker."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from time import monotonic

from convserve.errors import Error
from convserve.server.admission import QueueFull
from convserve.server.observe.metrics import Metrics
from convserve.server.rpc.calls import SERVICE, CallService, deadline_of
from convserve.server.rpc.gate import Context, Gate, as_error
from convserve.server.rpc.outbox import LARGE, Outbox
from convserve.v1 import service_pb2 as pb
from convserve.wire import payloads
from convserve.wire.calls import STREAM_REQUEST_PLACES, take_contents
from convserve.wire.enums import KEEPS
from convserve.wire.failures import encode_failure
from convserve.wire.payloads import Buffer

# Frames begun and not yet written. Any ahead of the newest would only make it older.
_DEPTHS = {"all": 4, "newest": 1}
# With this many drops unreported the caller has stopped reading, and so does the server.
_MOST_DROPPED = 1 << 16
_MOST_BYTES_AHEAD = 16 << 20  # so a stream of large tensors has fewer frames begun
_MOST_SIZES = 1024
_LONGEST_HOLD = 86400  # seconds; a caller's NaN or infinity would spoil the metric for good


def add_streams(calls: CallService, metrics: Metrics, gate: Gate) -> None:
    sizes: dict[str, int] = {}

    def run_stream(requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
        return _Stream(calls, metrics, gate.outbox, sizes, deadline_of(context)).results(requests)

    gate.add(SERVICE, {"RunStream": run_stream}, raw=True)


@dataclass(slots=True)
class _Frame:
    message: pb.RunStreamRequest
    contents: list[Buffer]
    nbytes: int
    arrived: float
    parse_seconds: float
    skipped: int  # by the caller, before this frame and those in `dropped`
    dropped: list[int] = field(default_factory=list)
    booked: int = 0  # bytes, for its result

    def age(self) -> float:
        held = self.message.held_seconds
        return monotonic() - self.arrived + (held if 0 < held < _LONGEST_HOLD else 0)

    def envelope(self) -> pb.RunStreamResponse:
        return pb.RunStreamResponse(id=self.message.id, dropped=self.dropped)


class _Stream:
    def __init__(
        self,
        calls: CallService,
        metrics: Metrics,
        outbox: Outbox,
        sizes: dict[str, int],
        deadline: float,
    ) -> None:
        """`sizes` has the bytes of each layer's last result in any stream, if it was large."""
        self._sizes = sizes
        self._last_result = 0  # its bytes
        self._booking = False  # its latest frame has yet to get room for its result
        self._outbox = outbox
        self._held = 0  # bytes of frames that are not running, and of results not yet written
        self._largest = _MOST_BYTES_AHEAD + 1  # of its last frame and result; at first, assumed
        self._calls = calls
        self._metrics = metrics
        self._deadline = deadline
        self._keep = ""
        self._over = False
        self._waiting: _Frame | None = None
        self._begun: deque[tuple[_Frame, asyncio.Task[bytes | Error]]] = deque()
        self._has_work, self._has_room = asyncio.Event(), asyncio.Event()

    async def results(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        reader = asyncio.create_task(self._read(requests))
        try:
            while self._begun or not reader.done():
                if self._begun:
                    yield await self._first_result()
                    self._end_first()
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
            if (ending := reader.result()) is not None:
                raise ending
        finally:
            reader.cancel()
            for frame, task in self._begun:
                task.cancel()
                self._book(frame, 0)
            self._begun.clear()
            self._waiting = None
            self._hold(-self._held)
            self._over = True

    async def _read(self, requests: AsyncIterator[bytes]) -> Exception | None:
        """Returns what ended the requests, if it was not the caller."""
        try:
            async for data in requests:
                self._accept(data)
                del data  # or an idle stream would hold its last frame
                while self._must_wait():
                    self._has_room.clear()
                    await self._has_room.wait()
        except Exception as error:
            return error
        finally:
            self._has_work.set()
        return None

    def _must_wait(self) -> bool:
        waiting = self._waiting
        return bool(waiting and (self._keep == "all" or len(waiting.dropped) >= _MOST_DROPPED))

    def _accept(self, data: bytes) -> None:
        began = monotonic()
        message, payload = payloads.parse_request(pb.RunStreamRequest, data, STREAM_REQUEST_PLACES)
        self._keep = self._keep or KEEPS.word("keep", message.keep, "all")
        contents = take_contents(message.run, payload)
        frame = _Frame(message, contents, len(data), began, monotonic() - began, message.skipped)
        self._hold(frame.nbytes)
        self._largest = max(self._largest, frame.nbytes)
        if self._waiting is not None:
            self._hold(-self._waiting.nbytes)
            frame.skipped += self._waiting.skipped
            frame.dropped = self._waiting.dropped
            frame.dropped.append(self._waiting.message.id)
        self._waiting = frame
        self._advance()

    def _advance(self) -> None:
        depth = min(_DEPTHS[self._keep], _MOST_BYTES_AHEAD // self._largest + 1)
        if (frame := self._waiting) is None or len(self._begun) >= depth or self._booking:
            return
        expected = self._last_result or self._sizes.get(frame.message.run.name, 0)
        # Only its first frame waits for room, so that a stream never waits for itself.
        if expected >= LARGE and self._begun and not self._outbox.room.has(expected):
            return
        self._waiting, self._booking = None, expected >= LARGE
        work = self._book_and_run(frame, expected) if self._booking else self._run(frame)
        self._begun.append((frame, asyncio.create_task(work)))
        self._has_work.set()
        self._has_room.set()

    def _end_first(self) -> None:
        frame, _ = self._begun.popleft()
        self._hold(-frame.nbytes)
        self._book(frame, 0)
        self._advance()

    async def _first_result(self) -> bytes:
        frame, task = self._begun[0]
        result = await task
        if isinstance(result, QueueFull) and self._keep == "all":
            # It may have been this stream's other frames that filled the queue.
            while running := [it for _, it in self._begun if not it.done()]:
                await asyncio.wait(running)
            result = await self._run(frame)
        self._metrics.streamed(
            frame.message.run.name,
            frame.skipped + len(frame.dropped),
            frame.age() if isinstance(result, bytes) else None,
        )
        if isinstance(result, bytes):
            self._hold(-len(result))  # the outbox counts it from here
            return result
        response = frame.envelope()
        response.failure.CopyFrom(encode_failure(result))
        return response.SerializeToString()

    async def _book_and_run(self, frame: _Frame, nbytes: int) -> bytes | Error:
        await self._outbox.room.take(nbytes)
        frame.booked, self._booking = nbytes, False
        self._advance()
        return await self._run(frame)

    async def _run(self, frame: _Frame) -> bytes | Error:
        arrived = monotonic() - frame.parse_seconds
        self._hold(-frame.nbytes)  # admission counts it while it runs
        try:
            result = await self._calls.answer(
                frame.message.run, frame.contents, arrived, self._deadline, frame.envelope()
            )
        except Exception as error:
            self._hold(frame.nbytes)
            return as_error(error).with_traceback(None)
        self._largest, self._last_result = max(frame.nbytes, len(result)), len(result)
        if len(result) >= LARGE:
            self._book(frame, len(result))
            if len(self._sizes) >= _MOST_SIZES:
                self._sizes.clear()
            self._sizes[frame.message.run.name] = len(result)
        frame.contents, frame.nbytes = [], 0
        self._hold(len(result))
        self._advance()
        return result

    def _book(self, frame: _Frame, nbytes: int) -> None:
        """Corrects what the frame has of the outbox's room."""
        if nbytes != frame.booked and not self._over:
            self._outbox.room.give_back(frame.booked - nbytes)
            frame.booked = nbytes

    def _hold(self, nbytes: int) -> None:
        """Or releases them, if negative."""
        if not self._over:
            self._held += nbytes
            (self._outbox.hold if nbytes > 0 else self._outbox.release)(abs(nbytes))
