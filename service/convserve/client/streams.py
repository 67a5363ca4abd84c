"""A stream's frames and results, matched up in order."""

import itertools
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from convserve.client import records
from convserve.client.calls import reachable_regions
from convserve.client.exchange import Crop, Exchange, Inputs, Options, Out
from convserve.client.records import Reply
from convserve.client.regions import Regions
from convserve.client.session import Deadline, Session, Steps
from convserve.errors import Error
from convserve.model import checks
from convserve.model.options import checked_layer_name
from convserve.v1 import service_pb2 as pb
from convserve.wire import payloads
from convserve.wire.calls import STREAM_RESPONSE_PLACES
from convserve.wire.enums import KEEPS
from convserve.wire.failures import decode_failure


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


class Conversation:
    """One thread or task may encode while another decodes."""

    def __init__(self, options: Options, keep: str, regions: Regions | None) -> None:
        self._options = options
        self._keep = KEEPS.number("keep", keep)
        self._regions = regions
        self._count = itertools.count()
        self._waiting: deque[Exchange | Error] = deque()
        self.failure: Exception | None = None  # of the caller's iterator, which gRPC would swallow

    def encode(self, item: Inputs | Frame) -> bytes:
        frame, position = item if isinstance(item, Frame) else Frame(item), next(self._count)
        id = position if frame.id is None else checks.whole("id", frame.id, 0, 2**64 - 1)
        envelope = pb.RunStreamRequest(id=id, keep=self._keep)
        crop = self._options.crop if frame.crop is None else frame.crop
        try:
            exchange = Exchange(frame.x, self._options._replace(crop=crop, out=frame.out))
            if self._regions is not None:
                exchange.share_in_place(self._regions)
            message = exchange.encode(envelope)
        except Error as error:
            # An empty frame keeps its place in the order.
            self._waiting.append(error)
            return envelope.SerializeToString()
        self._waiting.append(exchange)
        return message

    def decode(self, data: bytes) -> FrameResult:
        response, payload = payloads.parse(pb.RunStreamResponse, data, STREAM_RESPONSE_PLACES)
        dropped = tuple(response.dropped)
        for _ in dropped:
            self._waiting.popleft()
        sent = self._waiting.popleft()
        try:
            if isinstance(sent, Error):
                raise sent
            if response.HasField("failure"):
                raise decode_failure(response.failure)
            reply = records.reply(response.run, sent.outputs(response.run, payload))
        except Error as error:
            return FrameResult(response.id, None, error, dropped)
        return FrameResult(response.id, reply, None, dropped)

    def finish(self) -> None:
        if self.failure is not None:
            raise self.failure


def converse(
    session: Session, name: str, keep: str, options: dict[str, Any], deadline: Deadline
) -> Steps[Conversation]:
    if "out" in options:
        raise TypeError("frames in flight cannot share `out`; give each Frame its own")
    given = Options(checked_layer_name(name), **options)
    return Conversation(given, keep, (yield from reachable_regions(session, deadline)))
