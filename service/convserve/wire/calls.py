"""The server's side of a call: its request's tensors as views, and its response as bytes."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from convserve.errors import InvalidArgument, invalid, shown
from convserve.model import checks
from convserve.model.checks import Array
from convserve.model.image import FrameMapping
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Box, Span, Tensor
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

# From a field's name, its span and the size of one value to the bytes.
ReadShared = Callable[[str, Span, int], Buffer]

_DTYPE_NAMES = {dtype: dtype.name for dtype in tensors.DTYPE_NUMBERS}


class Arguments(NamedTuple):
    """What a request asks to compute."""

    inputs: Array | dict[str, Array]
    layout: str
    output_dtype: str
    crops: dict[str, tuple[int, int, int, int]]
    frame_widths: dict[str, int]
    weight: Array | None
    bias: Array | None


def decode_arguments(request: pb.RunRequest, payload: Payload, shared: ReadShared) -> Arguments:
    def array(field: str, tensor: Tensor) -> Array:
        dtype = tensors.call_dtype(f"{field}.dtype", tensor.dtype)
        if tensor.HasField("shared"):
            data = shared(field, tensor.shared, dtype.itemsize)
        else:
            data = payload(tensor.data)
        return tensors.view(field, data, tensor.shape, dtype)

    given = request.inputs
    if not 0 < len(given) <= MAX_TENSORS:
        checks.whole("the number of inputs", len(given), 1, MAX_TENSORS)
    inputs, crops, widths, layout = {}, {}, {}, 0
    for tensor in given:
        name = tensor.name
        if name in inputs:
            raise InvalidArgument(f"two inputs are named {shown(name)}.")
        inputs[name] = array(f"input {shown(name)}" if name else "input", tensor)
        if layout and tensor.layout not in (0, layout):
            raise invalid(f"the layout of {shown(name)}", tensor.layout, "that of the others")
        layout = layout or tensor.layout
        if tensor.HasField("frame"):
            frame = tensor.frame
            if frame.HasField("crop"):
                crops[name] = decode_box(frame.crop)
            if frame.HasField("width"):
                widths[name] = frame.width
    return Arguments(
        inputs[""] if len(inputs) == 1 and "" in inputs else inputs,
        LAYOUTS.word("layout", layout, "nchw"),
        _DTYPE_NAMES[tensors.call_dtype("output_dtype", request.output_dtype)],
        crops,
        widths,
        array("weight", request.weight) if request.HasField("weight") else None,
        array("bias", request.bias) if request.HasField("bias") else None,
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


def encode_mapping(name: str, mapping: FrameMapping) -> pb.FrameMapping:
    source, target = encode_box(mapping.source), encode_box(mapping.target)
    return pb.FrameMapping(name=name, source=source, target=target)


def encode_response(
    response: pb.RunResponse,
    outputs: Mapping[str, Array],
    layout: str,
    spans: Mapping[str, Span],
    envelope: pb.RunStreamResponse | None = None,
) -> bytes:
    """`response` with the outputs added. Those in `spans` already lie there."""
    number = LAYOUTS.number("layout", layout)
    described = []
    for name, array in outputs.items():
        dtype, span = tensors.DTYPE_NUMBERS[array.dtype], spans.get(name)
        tensor = Tensor(name=name, shape=array.shape, dtype=dtype, layout=number, shared=span)
        described.append((pb.RunResponse.OUTPUTS_FIELD_NUMBER, tensor, None if span else array))
    return encode_call(response.SerializeToString(), described, envelope)


def encode_call(
    head: bytes,
    described: Iterable[tuple[int, Tensor, Array | None]],
    envelope: pb.RunStreamRequest | pb.RunStreamResponse | None,
) -> bytes:
    """A request or response with its tensors, alone or inside a stream's message."""
    if envelope is None:
        return b"".join(tensors.append_tensors(head, described)[0])
    outer = envelope.SerializeToString()
    pieces, length = tensors.append_tensors(head, described, len(outer) + HEADER_BYTES)
    whole: list[Any] = [outer, payloads.header(_RUN, length), *pieces]
    return b"".join(whole)
