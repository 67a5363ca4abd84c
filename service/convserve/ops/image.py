"""The image stage: from a decoder's frame to a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convserve import checks
from convserve.checks import Array, Pair, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand
from convserve.ir.problems.frame import MAPPING, PIXEL_BYTES, Frame
from convserve.ops.base import PerImage


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class FrameMapping:
    """The frame's `source` box was scaled onto the `target` box of the network's input."""

    source: Box
    target: Box

    def to_frame(self, x: float, y: float) -> tuple[float, float]:
        """Where a point of the network's input lies in the frame."""
        return (
            self.source.x + (x - self.target.x) * self.source.width / self.target.width,
            self.source.y + (y - self.target.y) * self.source.height / self.target.height,
        )


def _per_channel(field: str, value: float | Sequence[float], channels: int) -> tuple[float, ...]:
    items = (value,) * channels if np.isscalar(value) else checks.listed(field, value)
    if len(items) != channels:
        raise invalid(field, value, f"one number, or one for each of {channels} channels")
    return tuple(checks.real(field, item) for item in items)


@dataclass(frozen=True, init=False)
class Image(PerImage):
    """Crops a uint8 frame, resizes it bilinearly to `size` and gives `(pixel - mean) * scale`.

    `format` is the frame's: rgb, bgr, grey or nv12 (BT.601, limited range). `channels` is the
    network's order, rgb or bgr; a grey frame may also stay grey, its default. `fit` is stretch,
    letterbox (keep the aspect, centre, and pad with the pixel value `fill`) or cover (keep the
    aspect and cut the overhang).

    Its input is the frames' bytes as [batch, rows, row pitch].
    """

    tag = "image"

    format: str
    size: Pair
    fit: str
    channels: str
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    fill: int

    def __init__(
        self,
        format: str,
        size: int | Sequence[int],
        *,
        fit: str = "stretch",
        channels: str | None = None,
        mean: float | Sequence[float] = 0.0,
        scale: float | Sequence[float] = 1.0,
        fill: int = 114,
    ) -> None:
        checks.one_of("format", format, PIXEL_BYTES)
        orders = ("grey", "rgb", "bgr") if format == "grey" else ("rgb", "bgr")
        order = checks.one_of("channels", channels or orders[0], orders)
        count = 1 if order == "grey" else 3
        self._keep(
            format=format,
            size=checks.pair("size", size),
            fit=checks.one_of("fit", fit, ("stretch", "letterbox", "cover")),
            channels=order,
            mean=_per_channel("mean", mean, count),
            scale=_per_channel("scale", scale, count),
            fill=checks.whole("fill", fill, 0, 255),
        )

    def frame_size(self, shape: Shape, width: int | None = None) -> Pair:
        """A frame's (height, width) in pixels. Without `width`, its rows have no padding."""
        if len(shape) != 3:
            raise invalid("frame shape", shape, "[batch, rows, row pitch]")
        _, rows, pitch = shape
        most = pitch // PIXEL_BYTES[self.format]
        width = checks.whole("frame width", most if width is None else width, 1, most)
        if self.format != "nv12":
            return rows, width
        if rows % 3 or width % 2:
            expected = "an even width, and rows for an even height and half as many again"
            raise invalid("NV12 frame's (rows, width)", (rows, width), expected)
        return rows // 3 * 2, width

    def mapping(self, frame: Pair, crop: Sequence[int] | None = None) -> FrameMapping:
        """Where a frame of this (height, width), or its (x, y, width, height) crop, lands."""
        source = Box(0, 0, frame[1], frame[0]) if crop is None else _checked_crop(crop, frame)
        target = Box(0, 0, self.size[1], self.size[0])
        if self.fit == "letterbox":
            target = _centred(source, within=target)
        elif self.fit == "cover":
            source = _centred(target, within=source)
        return FrameMapping(source, target)

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) != 3:
            raise invalid("frame shape", inputs[0], "[batch, rows, row pitch]")
        return inputs[0][0], len(self.mean), *self.size

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (frames,) = inputs
        return graph.emit(
            Frame,
            [frames, graph.extra_input((frames.value, "mapping"), MAPPING)],
            self.output_shape(frames.shape),
            format=self.format,
            reverses_colours=(self.format == "bgr") != (self.channels == "bgr"),
            mean=self.mean,
            scale=self.scale,
            fill=self.fill,
        )

    def reference(self, *inputs: Array) -> Array:
        """Of whole frames whose rows have no padding."""
        mapping = self.mapping(self.frame_size(inputs[0].shape))
        return self._solve(inputs, {(0, "mapping"): np.array([*mapping.source, *mapping.target])})


def _checked_crop(crop: Sequence[int], frame: Pair) -> Box:
    sides = checks.wholes("crop", crop, 0)
    if len(sides) == 4:
        box = Box(*sides)
        if 0 < box.width <= frame[1] - box.x and 0 < box.height <= frame[0] - box.y:
            return box
    inside = f"(x, y, width, height) inside a frame {frame[1]} wide and {frame[0]} high"
    raise invalid("crop", sides, inside)


def _centred(box: Box, within: Box) -> Box:
    """The largest box of the same aspect that fits."""
    ratio = min(within.width / box.width, within.height / box.height)
    width, height = max(1, round(box.width * ratio)), max(1, round(box.height * ratio))
    x, y = within.x + (within.width - width) // 2, within.y + (within.height - height) // 2
    return Box(x, y, width, height)
