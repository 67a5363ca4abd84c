"""A stream's frames and results, matched up in order."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from time import perf_counter
from typing import Any, NamedTuple

from convserve import checks
from convserve.client import records
from convserve.client.calls import reachable_regions
from convserve.client.exchange import Crop, Exchange, Inputs, Options, Out
from convserve.client.records import Reply
from convserve.client.session import Session
from convserve.client.steps import Deadline, Steps, drive
from convserve.errors import Error, InvalidArgument
from convserve.model.detections import Detection
from convserve.model.options import checked_layer_name
from convserve.v1 import service_pb2 as pb
from convserve.wire import payloads
from convserve.wire.calls import STREAM_RESPONSE_PLACES
from convserve.wire.enums import KEEPS
from convserve.wire.failures import decode_failure

Send = Callable[[bytes | None], None]  # None ends the requests

# Frames sent and unread. A second one would wait a whole turn in the server, growing old.
_FIRST_WINDOWS = {"all": 2, "newest": 1}
_WIDEST_WINDOW, _MOST_UNREAD_BYTES = 8, 32 << 20  # for "all", once the results' size is known


class Frame(NamedTuple):
    """An item of a stream that has its own id, crop or `out`. Ids default to counting from 0."""

    x: Inputs
    id: int | None = None
    crop: Crop = None
    out: Out = None


@dataclass(frozen=True, eq=False)
class FrameResult:
    """Has a `reply` or an `error`. `dropped` holds the ids dropped since the last result."""

    id: int
    reply: Reply | None
    error: Error | None
    dropped: tuple[int, ...]

    @property
    def output(self) -> Any:
        """What `run` would return, or raise."""
        return self._checked_reply().output

    @property
    def detections(self) -> list[Detection]:
        """What `detect` would return, or raise."""
        return self._checked_reply().detections

    def _checked_reply(self) -> Reply:
        if self.error is not None:
            raise self.error
        assert self.reply is not None
        return self.reply


class _Outgoing(NamedTuple):
    id: int
    exchange: Exchange | Error
    dropped: list[int]  # here, without being sent
    drawn: float  # by `perf_counter`


class Conversation:
    """One thread or task offers frames while another decodes results.

    gRPC would buffer thousands of small results for a slow reader, all of them stale. So only
    a few frames are ever sent and unread, and one more is held.
    """

    def __init__(
        self, session: Session, options: Options, keep: str, send: Send, deadline: Deadline
    ) -> None:
        self._keep = KEEPS.number("keep", keep)
        self.keeps_all = keep == "all"
        self.window = _FIRST_WINDOWS[keep]
        self.room_made = 0  # how many more frames the last result lets in
        self.over = False
        self._options = options
        self._session, self._regions = session, session._regions
        self._deadline = deadline
        self._send = send
        self._count = itertools.count()
        self._lock = threading.Lock()
        self._unread: deque[_Outgoing] = deque()
        self._held: tuple[_Outgoing, bytes] | None = None
        self._exhausted = False
        self._failure: Exception | None = None

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Around the loop over the caller's frames. Its exception is kept for `finish`."""
        try:
            yield
        except Exception as failure:
            self._failure = failure
        finally:
            with self._lock:
                self._exhausted = True
                self._flush()

    def offer(self, item: Inputs | Frame) -> Steps[None]:
        drawn = perf_counter()
        frame, position = item if isinstance(item, Frame) else Frame(item), next(self._count)
        id = position if frame.id is None else checks.whole("id", frame.id, 0, 2**64 - 1)
        envelope = pb.RunStreamRequest(id=id, keep=self._keep)
        exchange, message = yield from self._encode(frame, envelope)
        self._session._exchanged(len(message))
        with self._lock:
            dropped = []
            if self._held is not None:
                dropped = self._held[0].dropped
                dropped.append(self._held[0].id)
            self._held = _Outgoing(id, exchange, dropped, drawn), message
            self._flush()

    def decode(self, message: BytesIO) -> FrameResult:
        nbytes = self._session._exchanged(reply=message)
        response, payload = payloads.parse_response(
            pb.RunStreamResponse, message, STREAM_RESPONSE_PLACES
        )
        with self._lock:
            self._resize_window(nbytes)
            *skipped, sent = (self._unread.popleft() for _ in range(len(response.dropped) + 1))
            self._flush()
        dropped = (*(id for it in skipped for id in (*it.dropped, it.id)), *sent.dropped)
        try:
            if isinstance(sent.exchange, Error):
                raise sent.exchange
            if response.HasField("failure"):
                raise decode_failure(response.failure)
            reply = records.reply(response.run, sent.exchange.outputs(response.run, payload))
        except Error as error:
            return FrameResult(response.id, None, error, dropped)
        return FrameResult(response.id, reply, None, dropped)

    def end(self) -> Steps[None]:
        """After the RPC has ended or been cancelled: no unread frame may write to its `out`."""
        with self._lock:
            self.over = True
            unread = [it.exchange for it in self._unread if isinstance(it.exchange, Exchange)]
        self._send(None)
        if self._regions is not None:
            yield from self._regions.recall(out for it in unread for out in it.in_place.values())

    def finish(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _encode(
        self, frame: Frame, envelope: pb.RunStreamRequest
    ) -> Steps[tuple[Exchange | Error, bytes]]:
        crop = self._options.crop if frame.crop is None else frame.crop
        try:
            exchange = Exchange(frame.x, self._options._replace(crop=crop, out=frame.out))
            if self._regions is not None:
                in_use = exchange.regions_in_use(self._regions)
                yield from self._regions.attach(in_use, self._deadline)
                exchange.share_in_place(self._regions)
            return exchange, exchange.encode(envelope)
        except Error as error:
            return error, envelope.SerializeToString()  # an empty frame keeps its place

    def _resize_window(self, result_bytes: int) -> None:
        before = self.window
        if self.keeps_all:
            fitting = min(_WIDEST_WINDOW, _MOST_UNREAD_BYTES // max(result_bytes, 1))
            self.window = max(fitting, before - 1, _FIRST_WINDOWS["all"])
        self.room_made = 1 + self.window - before

    def _flush(self) -> None:
        if self._held is not None and not self.over and len(self._unread) < self.window:
            (frame, message), self._held = self._held, None
            self._unread.append(frame)
            if not self.keeps_all:  # serialised messages merge when joined
                held = perf_counter() - frame.drawn
                waited = pb.RunStreamRequest(skipped=len(frame.dropped), held_seconds=held)
                message += waited.SerializeToString()
            self._send(message)
        if self._exhausted and self._held is None:
            self._send(None)


def draw_on_a_thread(
    frames: Iterable[Inputs | Frame], conversation: Conversation
) -> Callable[[], None]:
    """Returns what to call to let in one more frame, and once more when the stream is over."""
    room = threading.Semaphore(conversation.window - 1)

    def draw() -> None:
        with conversation.drawing():
            for frame in frames:
                drive(conversation.offer(frame))
                if conversation.keeps_all and not conversation.over:
                    room.acquire()
                if conversation.over:
                    return

    threading.Thread(target=draw, daemon=True).start()
    return room.release


def read_on_a_thread(
    replies: Iterator[BytesIO], put: Callable[[BytesIO | Exception | None], object]
) -> None:
    """As soon as each comes, so that a reader who stops holds no memory in the server."""

    def read() -> None:
        with suppress(RuntimeError):  # the loop that `put` reports to has closed
            try:
                for reply in replies:
                    put(reply)
                    del reply
                put(None)
            except Error as error:
                put(error)

    threading.Thread(target=read, daemon=True).start()


def converse(
    session: Session, name: str, keep: str, options: dict[str, Any], send: Send, deadline: Deadline
) -> Steps[Conversation]:
    if "out" in options:
        raise InvalidArgument("frames in flight cannot share one out; give each Frame its own.")
    given = Options(checked_layer_name(name), **options)
    yield from reachable_regions(session, deadline)
    return Conversation(session, given, keep, send, deadline)
