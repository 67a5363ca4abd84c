"""The client's methods that run a layer once."""

from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve.checks import Array
from convserve.client import records
from convserve.client.exchange import (
    Crop,
    Exchange,
    Inputs,
    Options,
    Out,
    Width,
    owned_outputs,
    typed_like,
)
from convserve.client.records import Reply
from convserve.client.regions import Regions
from convserve.client.session import Session, ask, retrying
from convserve.client.steps import Deadline, Rpc, Steps
from convserve.errors import FailedPrecondition, InvalidArgument, Unavailable
from convserve.model.detections import Detection
from convserve.v1 import service_pb2 as pb
from convserve.wire import payloads, tensors
from convserve.wire.calls import RESPONSE_PLACES
from convserve.wire.failures import DestinationTooSmall

Result = tuple[pb.RunResponse, dict[str, Array]]

# Whatever ends a call early. Catching BaseException would also catch a generator's closing.
_ENDINGS = (Exception, KeyboardInterrupt, SystemExit, CancelledError)
_MOST_DESCRIPTIONS = 256
_FIRST_ROOM = 1 << 20  # for outputs in scratch, until the server says what they need


def run(
    self: Session,
    name: str,
    x: Inputs,
    *,
    layout: str = "nchw",
    device: str = "auto",
    dtype: DTypeLike | None = None,
    out: Out = None,
    crop: Crop = None,
    frame_width: Width = None,
    frame_height: Width = None,
    score: float | None = None,
    classes: Sequence[int | str] | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    version: str | None = None,
    algorithm: str | None = None,
    timeout: float | None = None,
) -> Steps[Any]:
    """Runs a layer on an array and returns one. Several inputs or outputs are a dict by name.

    `layout` is that of input and output. `dtype` is the output's: that of `out`, else float32,
    or for a Filter the input's.
    For a frame, `crop` is (x, y, width, height) or a list of them. With `frame_width` the array is
    [rows, row pitch], and `frame_height` leaves out spare rows. `weight` and `bias` stand in for a
    Conv2d's own in this call. The call fails if the layer's version is not `version`. For a
    detector, `score` raises the threshold and `classes` keeps only those, by name or number.
    """
    options = Options(
        name,
        layout,
        device,
        dtype,
        out,
        crop,
        frame_width,
        weight,
        bias,
        version,
        algorithm,
        frame_height=frame_height,
        score=score,
        classes=classes,
    )
    deadline = self._deadline(timeout)
    plain = crop is None and frame_width is frame_height is None and weight is None and bias is None
    if plain and classes is None and tensors.travels_as_it_is(x):
        if self._regions is None and out is None:
            return retrying(partial(_send_plain, self, x, options, deadline), deadline)
        if self._regions is not None and isinstance(out, np.ndarray):
            return _run_in_place(self, x, out, options, deadline)
    return _only_outputs(_call(self, x, options, deadline))


def run_detailed(
    self: Session,
    /,
    name: str,
    x: Inputs,
    *,
    kernel_times: bool = False,
    timeout: float | None = None,
    **options: Any,
) -> Steps[Reply]:
    """Takes the options of `run`, and also says what ran and where the server's time went."""
    given = Options(name, kernel_times=kernel_times, **options)
    return records.reply(*(yield from _call(self, x, given, self._deadline(timeout))))


def detect(
    self: Session, /, name: str, x: Inputs, *, timeout: float | None = None, **options: Any
) -> Steps[list[Detection]]:
    """A detector's boxes, best first. It takes the options of `run`."""
    return (yield from run_detailed(self, name, x, timeout=timeout, **options)).detections


def reachable_regions(session: Session, deadline: Deadline) -> Steps[Regions | None]:
    regions = session._regions
    if regions is not None and not regions.path:
        request = pb.GetServerInfoRequest()
        info = yield from ask("GetServerInfo", request, pb.GetServerInfoResponse, deadline)
        if not info.shared_memory_socket:
            raise FailedPrecondition(
                "shared memory is off on this server; start it with --shared-memory-socket PATH."
            )
        regions.path = info.shared_memory_socket
    return regions


def _call(session: Session, x: Inputs, options: Options, deadline: Deadline) -> Steps[Result]:
    if session._regions is None:
        return retrying(lambda: _send(session, Exchange(x, options), deadline), deadline)
    return _call_shared(session, x, options, deadline)


def _only_outputs(call: Steps[Result]) -> Steps[Any]:
    _, outputs = yield from call
    return records.lone_or_named(outputs)


def _described(session: Session, key: tuple[object, ...], describe: Callable[[], bytes]) -> bytes:
    """Checking and describing a call takes as long as a small layer, so it is done once."""
    try:
        return session._descriptions[key]
    except (KeyError, TypeError):  # an argument that cannot be hashed fails the checks
        description = describe()
    if len(session._descriptions) >= _MOST_DESCRIPTIONS:
        session._descriptions.clear()
    session._descriptions[key] = description
    return description


def _send_plain(session: Session, x: Array, options: Options, deadline: Deadline) -> Steps[Any]:
    key = options, x.shape, x.dtype
    before = _described(session, key, lambda: Exchange(x, options).encode()[: -x.nbytes])
    request = b"".join((before, x.data))
    reply = yield Rpc("Run", request, deadline.left(), None, options.name)
    session._exchanged(len(request), reply)
    response, payload = payloads.parse_response(pb.RunResponse, reply, RESPONSE_PLACES)
    return records.lone_or_named(typed_like(x, owned_outputs(response, payload), response))


def _run_in_place(
    session: Session, x: Array, out: Array, options: Options, deadline: Deadline
) -> Steps[Any]:
    """The short way, if both arrays lie in shared memory. The long way explains any mismatch."""
    regions = yield from reachable_regions(session, deadline)
    assert regions is not None

    def describe() -> bytes:
        exchange = Exchange(x, options)
        exchange.share_in_place(regions)
        return exchange.encode()

    source, target = regions.region_of(x), regions.region_of(out)
    if source is not None and target is not None and out.flags.writeable:
        with suppress(Unavailable, DestinationTooSmall):
            yield from regions.attach((source, target), deadline)
            spans = source.span_of(x), target.span_of(out)
            key = options._replace(out=None), x.shape, x.dtype, out.dtype, spans
            request = _described(session, key, describe)
            try:
                reply = yield Rpc("Run", request, deadline.left())
            except _ENDINGS:
                yield from regions.recall([(target, spans[1])])
                raise
            outputs = pb.RunResponse.FromString(reply.getvalue()).outputs
            fitting = [(out.shape, tensors.DTYPE_NUMBERS[out.dtype])]
            if [(tuple(it.shape), it.dtype) for it in outputs] == fitting:
                return out
    return (yield from _only_outputs(_call_shared(session, x, options, deadline)))


def _send(session: Session, exchange: Exchange, deadline: Deadline) -> Steps[Result]:
    request = exchange.encode()
    try:
        reply = yield Rpc("Run", request, deadline.left(), None, exchange.layer)
    except _ENDINGS:
        if session._regions is not None:
            yield from session._regions.recall(exchange.in_place.values())
        raise
    session._exchanged(len(request), reply)
    response, payload = payloads.parse_response(pb.RunResponse, reply, RESPONSE_PLACES)
    return response, exchange.outputs(response, payload)


def _call_shared(
    session: Session, x: Inputs, options: Options, deadline: Deadline
) -> Steps[Result]:
    regions = yield from reachable_regions(session, deadline)
    assert regions is not None

    def send(exchange: Exchange, room: int) -> Steps[Result]:
        if not (needed := exchange.scratch_bytes(room)):
            return (yield from _send(session, exchange, deadline))
        scratch, result = (yield from regions.borrow(needed, deadline)), None
        try:
            exchange.share_the_rest(scratch)
            result = yield from _send(session, exchange, deadline)
        finally:
            regions.give_back(None if result is None else scratch)
        return result

    def attempt(room: int = _FIRST_ROOM) -> Steps[Result]:
        exchange = Exchange(x, options)
        yield from regions.attach(exchange.regions_in_use(regions), deadline)
        exchange.share_in_place(regions)
        try:
            return (yield from send(exchange, room))
        except DestinationTooSmall as error:
            if exchange.writes_in_place or error.required_bytes <= room:
                raise InvalidArgument(f"out is too small: {error}") from None
            room = error.required_bytes
        return (yield from attempt(room))

    return (yield from retrying(attempt, deadline))
