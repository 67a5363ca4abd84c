"""A call's response as pieces to join. Serialised messages merge when they are joined."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from convserve.checks import Array
from convserve.model.detections import Legend
from convserve.ops.frame_mapping import Box, FrameMapping, Mappings
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import payloads, tensors
from convserve.wire.calls import Span, decode_box, encode_box
from convserve.wire.enums import LAYOUTS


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


class Outline:
    """All of a response but its outputs' values and its times. Repeats of a call share one."""

    def __init__(
        self,
        outputs: Mapping[str, Array],
        layout: str,
        spans: Mapping[str, Span],
        summary: pb.RunResponse,
        at: int,
    ) -> None:
        """The response starts at offset `at` of its message. Outputs in `spans` lie there."""
        self._summary = summary.SerializeToString()
        self._before: list[tuple[bytes, bool]] = []  # each output's, and whether its values follow
        for name, array in outputs.items():
            span = spans.get(name)
            tensor = Tensor(
                name=name,
                shape=array.shape,
                dtype=tensors.DTYPE_NUMBERS[array.dtype],
                layout=LAYOUTS.number("layout", layout),
                shared=span.encode() if span else None,
            )
            field = pb.RunResponse.OUTPUTS_FIELD_NUMBER
            before = tensors.before_data(field, tensor, array.nbytes, at)
            self._before.append((before, span is None))
            at += len(before) + (0 if span else array.nbytes)
        payloads.check_length(at)

    def pieces(self, outputs: Iterable[Array], phases: Phases) -> list[Any]:
        pieces: list[Any] = []
        for (before, inline), array in zip(self._before, outputs, strict=True):
            pieces += (before, array) if inline else (before,)
        pieces += self._summary, encode_phases(phases)
        return pieces
