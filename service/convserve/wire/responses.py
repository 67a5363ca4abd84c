"""A call's response, put together from pieces. Serialised messages merge when they are joined."""

import math
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from convserve.checks import Array, Shape
from convserve.ir.tensors import Tensor as Stored
from convserve.model.detections import Legend
from convserve.ops.frame_mapping import Box, FrameMapping, Mappings
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import payloads, tensors
from convserve.wire.calls import Envelope, Span, decode_box, encode_box, join, start_of, wrapping
from convserve.wire.enums import LAYOUTS

_MOST_REMEMBERED = 1024
_WORTH_PLACING = 128 << 10  # fewer bytes are copied sooner
_USUAL_REST = 2048  # bytes after the outputs; more would move the message
_NBYTES = operator.attrgetter("nbytes")


class Phases(NamedTuple):
    """The message of that name, in the order of its field numbers."""

    decode: float
    queue: float
    upload: float
    compute: float
    download: float
    total: float
    plan: float
    cores: float


_PHASES = struct.Struct("<" + "Bd" * len(Phases._fields))
_PHASES_HEADER = payloads.header(pb.RunResponse.PHASES_FIELD_NUMBER, _PHASES.size)


def encode_phases(phases: Phases) -> bytes:
    """Each number below is the tag of a double in the message."""
    a, b, c, d, e, f, g, h = phases
    return _PHASES_HEADER + _PHASES.pack(9, a, 17, b, 25, c, 33, d, 41, e, 49, f, 57, g, 65, h)


def encode_mappings(mappings: Mappings) -> Iterator[pb.FrameMapping]:
    for name, given in mappings.items():
        listed = isinstance(given, list)
        for position, it in enumerate(given if listed else [given]):
            yield pb.FrameMapping(
                name=name,
                source=encode_box(it.source),
                target=encode_box(it.target),
                frame_height=it.frame[0],
                frame_width=it.frame[1],
                crop=position if listed else None,
            )


def decode_mappings(messages: Sequence[pb.FrameMapping]) -> Mappings:
    mappings: Mappings = {}
    for it in messages:
        boxes = Box(*decode_box(it.source)), Box(*decode_box(it.target))
        mapping = FrameMapping(*boxes, (it.frame_height, it.frame_width))
        if it.HasField("crop"):
            mappings.setdefault(it.name, []).append(mapping)
        else:
            mappings[it.name] = mapping
    return mappings


def encode_legend(legend: Legend) -> pb.Legend:
    return pb.Legend(labels=legend.labels, height=legend.size[0], width=legend.size[1])


def decode_legend(response: pb.RunResponse) -> Legend | None:
    it = response.legend
    return Legend(dict(it.labels), (it.height, it.width)) if response.HasField("legend") else None


@lru_cache(_MOST_REMEMBERED)
def encode_summary(version: str, device: str, algorithms: tuple[str, ...], batch: int) -> bytes:
    summary = pb.RunResponse(
        device=device, algorithms=algorithms, version=version, batch_size=batch
    )
    return summary.SerializeToString()


class Response:
    """One call's. Large outputs are computed where they lie in its message, which spares a copy."""

    __slots__ = ("_end", "_envelope", "_layout", "_message", "_placed")

    def __init__(self, layout: str, envelope: Envelope) -> None:
        self._layout, self._envelope = layout, envelope
        self._placed: list[Array] = []

    def allocate(self, outputs: Mapping[str, Stored]) -> list[Array]:
        if sum(map(_NBYTES, outputs.values())) < _WORTH_PLACING:
            return [np.empty(it.stored_shape, it.form.dtype) for it in outputs.values()]
        end, places = start_of(self._envelope), []
        for name, it in outputs.items():
            shape, dtype = it.stored_shape, np.dtype(it.form.dtype)
            before = _before_values(name, shape, dtype, self._layout, None, end)
            places.append((before, shape, dtype, end + len(before)))
            end += len(before) + it.nbytes
        payloads.check_length(end)
        self._message, self._end = BytesIO(bytes(end + _USUAL_REST)), end
        whole = payloads.writable(self._message)
        for before, _, _, at in places:
            whole.data[at - len(before) : at] = before
        self._placed = [np.ndarray(shape, dtype, whole, at) for _, shape, dtype, at in places]
        return self._placed

    def encode(self, outputs: dict[str, Array], spans: Mapping[str, Span], rest: bytes) -> bytes:
        """Outputs in `spans` lie there, and `rest` is all other fields. It may empty `outputs`."""
        if self._placed and all(map(operator.is_, outputs.values(), self._placed)):
            outputs.clear()
            self._placed = []
            return self._completed(rest)
        at = start_of(self._envelope)
        pieces: list[Any] = []
        for name, array in outputs.items():
            span = spans.get(name)
            before = _before_values(name, array.shape, array.dtype, self._layout, span, at)
            pieces += (before,) if span else (before, array)
            at += len(before) + (0 if span else array.nbytes)
        payloads.check_length(at)
        return join([*pieces, rest], self._envelope)

    def _completed(self, rest: bytes) -> bytes:
        message, start = self._message, start_of(self._envelope)
        before, after = wrapping(self._end - start + len(rest), self._envelope)
        try:
            message.truncate(self._end)
        except BufferError:  # a worker's thread has yet to drop its view of an output
            return b"".join(
                (before, payloads.writable(message)[start : self._end].data, rest, after)
            )
        message.write(before)
        message.seek(self._end)
        message.write(rest + after)
        return message.getvalue()


@lru_cache(_MOST_REMEMBERED)
def _before_values(
    name: str, shape: Shape, dtype: np.dtype[Any], layout: str, span: Span | None, at: int
) -> bytes:
    """Of an output that starts at offset `at` of its message."""
    tensor = Tensor(
        name=name,
        shape=shape,
        dtype=tensors.DTYPE_NUMBERS[dtype],
        layout=LAYOUTS.number("layout", layout),
        shared=span.encode() if span else None,
    )
    nbytes = math.prod(shape) * dtype.itemsize
    return tensors.before_data(pb.RunResponse.OUTPUTS_FIELD_NUMBER, tensor, nbytes, at)
