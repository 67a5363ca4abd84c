"""A stream's frames and results, matched up in order."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from convserve import checks
from convserve.client import records
from convserve.client.calls import reachable_regions
from convserve.client.exchange import Crop, Exchange, Inputs, Options, Out
from convserve.client.records import Reply
from convserve.client.regions import Regions
from convserve.client.session import Deadline, Session, Steps
from convserve.errors import Error, InvalidArgument
from convserve.model.options import checked_layer_name
from convserve.v1 import service_pb2 as pb
from convserve.wire import payloads
from convserve.wire.calls import STREAM_RESPONSE_PLACES
from convserve.wire.enums import KEEPS
from convserve.wire.failures import decode_failure

Send = Callable[[bytes | None], None]  # None ends the requests

# Frames sent and unread. A second one would wait a whole turn in the server, growing old.
_WINDOWS = {"all": 8, "newest": 1}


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
        if self.error is not None:
            raise self.error
        assert self.reply is not None
        return self.reply.output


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

    def __init__(self, options: Options, keep: str, regions: Regions | None, send: Send) -> None:
        self._keep = KEEPS.number("keep", keep)
        self.keeps_all = keep == "all"
        self.window = _WINDOWS[keep]
        self.over = False
        self._options = options
        self._regions = regions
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

    def offer(self, item: Inputs | Frame) -> None:
        drawn = perf_counter()
        frame, position = item if isinstance(item, Frame) else Frame(item), next(self._count)
        id = position if frame.id is None else checks.whole("id", frame.id, 0, 2**64 - 1)
        exchange, message = self._encode(frame, pb.RunStreamRequest(id=id, keep=self._keep))
        with self._lock:
            dropped = []
            if self._held is not None:
                dropped = self._held[0].dropped
                dropped.append(self._held[0].id)
            self._held = _Outgoing(id, exchange, dropped, drawn), message
            self._flush()

    def decode(self, data: bytes) -> FrameResult:
        response, payload = payloads.parse_response(
            pb.RunStreamResponse, data, STREAM_RESPONSE_PLACES
        )
        with self._lock:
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

    def finish(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _encode(
        self, frame: Frame, envelope: pb.RunStreamRequest
    ) -> tuple[Exchange | Error, bytes]:
        crop = self._options.crop if frame.crop is None else frame.crop
        try:
            exchange = Exchange(frame.x, self._options._replace(crop=crop, out=frame.out))
            if self._regions is not None:
                exchange.share_in_place(self._regions)
            return exchange, exchange.encode(envelope)
        except Error as error:
            return error, envelope.SerializeToString()  # an empty frame keeps its place

    def _flush(self) -> None:
        if self._held is not None and len(self._unread) < self.window:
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
    """Returns what to call as each result is read, and once more when the stream is over."""
    room = threading.Semaphore(conversation.window - 1)

    def draw() -> None:
        with conversation.drawing():
            for frame in frames:
                conversation.offer(frame)
                if conversation.keeps_all and not conversation.over:
                    room.acquire()
                if conversation.over:
                    return

    threading.Thread(target=draw, daemon=True).start()
    return room.release


def converse(
    session: Session, name: str, keep: str, options: dict[str, Any], send: Send, deadline: Deadline
) -> Steps[Conversation]:
    if "out" in options:
        raise InvalidArgument("frames in flight cannot share one out; give each Frame its own.")
    given = Options(checked_layer_name(name), **options)
    return Conversation(given, keep, (yield from reachable_regions(session, deadline)), send)
