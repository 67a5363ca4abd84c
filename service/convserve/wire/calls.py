"""A call's request with its tensors as views, and its response as pieces to join."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ops.frame_mapping import MAX_CROPS
from convserve.v1 import service_pb2 as pb
from convserve.v1 import tensor_pb2
from convserve.v1.tensor_pb2 import Box, Tensor
from convserve.wire import payloads, tensors
from convserve.wire.enums import LAYOUTS
from convserve.wire.payloads import HEADER_BYTES, Buffer, Payload, Places

REQUEST_PLACES: Places = dict.fromkeys(
    (
        pb.RunRequest.INPUTS_FIELD_NUMBER,
        pb.RunRequest.WEIGHT_FIELD_NUMBER,
        pb.RunRequest.BIAS_FIELD_NUMBER,
    ),
    tensors.PLACES,
)
RESPONSE_PLACES: Places = {pb.RunResponse.OUTPUTS_FIELD_NUMBER: tensors.PLACES}
# A stream's messages hold a call's in the same field, in both directions.
_RUN = pb.RunStreamRequest.RUN_FIELD_NUMBER
STREAM_REQUEST_PLACES: Places = {_RUN: REQUEST_PLACES}
STREAM_RESPONSE_PLACES: Places = {_RUN: RESPONSE_PLACES}

MAX_TENSORS = 1024
_PACKING = 64


class Span(NamedTuple):
    """The message of that name, quicker to read and usable as a key."""

    region: str
    offset: int
    length: int
    epoch: int = 0

    @classmethod
    def decode(cls, message: tensor_pb2.Span) -> "Span":
        return cls(message.region, message.offset, message.length, message.epoch)

    def encode(self) -> tensor_pb2.Span:
        return tensor_pb2.Span(**self._asdict())


# From a field's name, its span and the size of one value to the bytes.
ReadShared = Callable[[str, Span, int], Buffer]
Envelope = pb.RunStreamRequest | pb.RunStreamResponse | None

_DTYPE_NAMES = {dtype: dtype.name for dtype in tensors.DTYPE_NUMBERS}


class Source(NamedTuple):
    """A tensor of a request, without its values."""

    field: str
    shape: Shape
    dtype: np.dtype[Any]
    span: Span | None

    def array(self, content: Buffer, shared: ReadShared) -> Array:
        field, shape, dtype, span = self
        data = content if span is None else shared(field, span, dtype.itemsize)
        return tensors.view(field, data, shape, dtype)


class Request(NamedTuple):
    """A RunRequest, checked as far as it can be without its layer. Calls may share one."""

    name: str
    version: str
    device: str
    algorithm: str | None
    timed: bool
    inputs: Mapping[str, Source]
    weights: Mapping[str, Source]  # "weight" and "bias", where they are given
    destinations: Mapping[str, Span]
    options: Mapping[str, Any]  # the rest, as the engine's `make_call` takes them


def take_contents(request: pb.RunRequest, payload: Payload) -> list[Buffer]:
    """Removes the values of its inputs, weight and bias, and returns them in that order.

    What remains is the same for every repeat of the call.
    """
    contents = []
    present = request.inputs[:]
    if request.HasField("weight") or request.HasField("bias"):
        present += _weights(request).values()
    for tensor in present:
        if data := tensor.data:
            tensor.ClearField("data")
        contents.append(payload(data))
    return contents


def _weights(request: pb.RunRequest) -> dict[str, Tensor]:
    found = {"weight": request.weight} if request.HasField("weight") else {}
    return found | {"bias": request.bias} if request.HasField("bias") else found


def decode_request(request: pb.RunRequest) -> Request:
    checks.whole("the number of inputs", len(request.inputs), 1, MAX_TENSORS)
    checks.whole("the number of destinations", len(request.destinations), 0, MAX_TENSORS)
    inputs, widths, heights = {}, {}, {}
    crops: dict[str, object] = {}
    for tensor in request.inputs:
        if (name := tensor.name) in inputs:
            raise InvalidArgument(f"two inputs are named {shown(name)}.")
        inputs[name] = _source(f"input {shown(name)}" if name else "input", tensor)
        if tensor.frame.HasField("crop"):
            crops[name] = decode_box(tensor.frame.crop)
        if listed := tensor.frame.crops[: MAX_CROPS + 1]:
            if name in crops:
                raise InvalidArgument("a frame has both crop and crops; give one.")
            crops[name] = [decode_box(it) for it in listed]
        if tensor.frame.HasField("height"):
            heights[name] = tensor.frame.height
        if tensor.frame.HasField("width"):
            widths[name] = tensor.frame.width
    layouts = {LAYOUTS.word("layout", it.layout) for it in request.inputs if it.layout} or {"nchw"}
    if len(layouts) > 1:
        raise invalid("the list of the inputs' layouts", sorted(layouts), "the same for all")
    destinations = {it.name: Span.decode(it.span) for it in request.destinations}
    if len(destinations) < len(request.destinations):
        raise InvalidArgument("two destinations have the same name.")
    dtype = tensors.call_dtype("output_dtype", request.output_dtype)
    framing: dict[str, Any] = {"crops": crops, "frame_widths": widths, "frame_heights": heights}
    return Request(
        request.name,
        request.version,
        request.device or "auto",
        request.algorithm or None,
        request.kernel_times,
        inputs,
        {name: _source(name, tensor) for name, tensor in _weights(request).items()},
        destinations,
        {
            "layout": layouts.pop(),
            "output_dtype": _DTYPE_NAMES[dtype] if request.output_dtype else None,
            "score": request.score if request.HasField("score") else None,
            "classes": [*request.classes, *request.labels] or None,
            **{option: by_input for option, by_input in framing.items() if by_input},
        },
    )


def _source(field: str, tensor: Tensor) -> Source:
    return Source(
        field,
        tensors.checked_shape(field, tensor.shape),
        tensors.call_dtype(f"{field}.dtype", tensor.dtype),
        Span.decode(tensor.shared) if tensor.HasField("shared") else None,
    )


def packed_offsets(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where tensors lie one after another in a span, and where a further one would."""
    offsets = [0, *itertools.accumulate(size + -size % _PACKING for size in sizes)]
    return offsets[:-1], offsets[-1]


def decode_box(box: Box) -> tuple[int, int, int, int]:
    return box.x, box.y, box.width, box.height


def encode_box(sides: Iterable[int]) -> Box:
    x, y, width, height = sides
    return Box(x=x, y=y, width=width, height=height)


def start_of(envelope: Envelope) -> int:
    """Where a request or response begins in the message that carries it."""
    return 0 if envelope is None else HEADER_BYTES


def wrapping(length: int, envelope: Envelope) -> tuple[bytes, bytes]:
    """What goes before and after a request or response of this length in a stream's message."""
    if envelope is None:
        return b"", b""
    return payloads.header(_RUN, length), envelope.SerializeToString()


def join(pieces: list[Any], envelope: Envelope) -> bytes:
    """A request or response, alone or inside a stream's message. This is the tensors' one copy."""
    if envelope is None:
        return b"".join(pieces)
    before, after = wrapping(sum(memoryview(piece).nbytes for piece in pieces), envelope)
    return b"".join([before, *pieces, after])
