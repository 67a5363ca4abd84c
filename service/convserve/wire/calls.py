"""A call's request with its tensors as views, and its response as pieces to join."""

import itertools
import math
import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ops.image import FrameMapping
from convserve.v1 import service_pb2 as pb
from convserve.v1 import tensor_pb2
from convserve.v1.tensor_pb2 import Box, Tensor
from convserve.wire import payloads, tensors
from convserve.wire.enums import LAYOUTS
from convserve.wire.payloads import HEADER_BYTES, Buffer, Payload, Places
from convserve.wire.tensors import ALIGNMENT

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
_MOST_REMEMBERED = 256
_PHASES = struct.Struct("<" + "Bd" * 6)
_PHASES_HEADER = payloads.header(pb.RunResponse.PHASES_FIELD_NUMBER, _PHASES.size)


class Span(NamedTuple):
    """The message of that name, quicker to read and usable as a key."""

    region: str
    offset: int
    length: int

    @classmethod
    def decode(cls, message: tensor_pb2.Span) -> "Span":
        return cls(message.region, message.offset, message.length)

    def encode(self) -> tensor_pb2.Span:
        return tensor_pb2.Span(region=self.region, offset=self.offset, length=self.length)


# From a field's name, its span and the size of one value to the bytes.
ReadShared = Callable[[str, Span, int], Buffer]
Envelope = pb.RunStreamRequest | pb.RunStreamResponse | None

_DTYPE_NAMES = {dtype: dtype.name for dtype in tensors.DTYPE_NUMBERS}


class Source(NamedTuple):
    """A tensor of a request, without its values."""

    field: str
    shape: Shape
    dtype: np.dtype[Any]
    content: bytes | Span

    def array(self, payload: Payload, shared: ReadShared) -> Array:
        field, shape, dtype, content = self
        if isinstance(content, bytes):
            return tensors.view(field, payload(content), shape, dtype)
        return tensors.view(field, shared(field, content, dtype.itemsize), shape, dtype)


class Request(NamedTuple):
    """A RunRequest, checked as far as it can be without its layer. Calls may share one."""

    name: str
    inputs: Mapping[str, Source]
    weight: Source | None
    bias: Source | None
    destinations: Mapping[str, Span]
    layout: str
    options: Mapping[str, Any]  # the rest, as the runner's keyword arguments


def decode_request(request: pb.RunRequest) -> Request:
    checks.whole("the number of inputs", len(request.inputs), 1, MAX_TENSORS)
    checks.whole("the number of destinations", len(request.destinations), 0, MAX_TENSORS)
    inputs, crops, widths = {}, {}, {}
    for tensor in request.inputs:
        if (name := tensor.name) in inputs:
            raise InvalidArgument(f"two inputs are named {shown(name)}.")
        inputs[name] = _source(f"input {shown(name)}" if name else "input", tensor)
        if tensor.frame.HasField("crop"):
            crops[name] = decode_box(tensor.frame.crop)
        if tensor.frame.HasField("width"):
            widths[name] = tensor.frame.width
    layouts = {LAYOUTS.word("layout", it.layout) for it in request.inputs if it.layout} or {"nchw"}
    if len(layouts) > 1:
        raise invalid("the list of the inputs' layouts", sorted(layouts), "the same for all")
    destinations = {it.name: Span.decode(it.span) for it in request.destinations}
    if len(destinations) < len(request.destinations):
        raise InvalidArgument("two destinations have the same name.")
    return Request(
        request.name,
        inputs,
        _source("weight", request.weight) if request.HasField("weight") else None,
        _source("bias", request.bias) if request.HasField("bias") else None,
        destinations,
        layouts.pop(),
        {
            "version": request.version,
            "device": request.device or "auto",
            "algorithm": request.algorithm or None,
            "output_dtype": _DTYPE_NAMES[tensors.call_dtype("output_dtype", request.output_dtype)],
            "crops": crops,
            "frame_widths": widths,
            "timed": request.kernel_times,
        },
    )


def _source(field: str, tensor: Tensor) -> Source:
    return Source(
        field,
        tensors.checked_shape(field, tensor.shape),
        tensors.call_dtype(f"{field}.dtype", tensor.dtype),
        Span.decode(tensor.shared) if tensor.HasField("shared") else tensor.data,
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


@lru_cache(_MOST_REMEMBERED)
def encode_summary(
    device: str, algorithms: tuple[str, ...], version: str, batch_size: int
) -> bytes:
    """Serialised messages merge when joined, so a response is put together from parts."""
    return pb.RunResponse(
        device=device, algorithms=algorithms, version=version, batch_size=batch_size
    ).SerializeToString()


def encode_phases(
    decode: float, queue: float, upload: float, compute: float, download: float, total: float
) -> bytes:
    """Each number below is the tag of a double in Phases."""
    times = 9, decode, 17, queue, 25, upload, 33, compute, 41, download, 49, total
    return _PHASES_HEADER + _PHASES.pack(*times)


def encode_outputs(
    outputs: Mapping[str, Array], layout: str, spans: Mapping[str, Span], at: int
) -> list[Any]:
    """The pieces of a response that start at offset `at`. Outputs in `spans` already lie there."""
    pieces: list[Any] = []
    for name, array in outputs.items():
        span = spans.get(name)
        before = _before_output(name, array.shape, array.dtype, layout, span, at % ALIGNMENT)
        pieces += (before,) if span else (before, array)
        at += len(before) + (0 if span else array.nbytes)
    payloads.check_length(at)
    return pieces


@lru_cache(_MOST_REMEMBERED)
def _before_output(
    name: str, shape: Shape, dtype: np.dtype[Any], layout: str, span: Span | None, at: int
) -> bytes:
    tensor = Tensor(
        name=name,
        shape=shape,
        dtype=tensors.DTYPE_NUMBERS[dtype],
        layout=LAYOUTS.number("layout", layout),
        shared=span.encode() if span else None,
    )
    nbytes = math.prod(shape) * dtype.itemsize
    return tensors.before_data(pb.RunResponse.OUTPUTS_FIELD_NUMBER, tensor, nbytes, at)


def start_of(envelope: Envelope) -> int:
    """Where a request or response begins in the message that carries it."""
    return 0 if envelope is None else HEADER_BYTES


def join(pieces: list[Any], envelope: Envelope) -> bytes:
    """A request or response, alone or inside a stream's message. This is the tensors' one copy."""
    if envelope is None:
        return b"".join(pieces)
    length = sum(memoryview(piece).nbytes for piece in pieces)
    return b"".join([payloads.header(_RUN, length), *pieces, envelope.SerializeToString()])
