"""Where a frame, or a part of one, lands in a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convserve import checks
from convserve.checks import Array, Pair
from convserve.errors import invalid

MAX_CROPS = 1024

Crops: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | Array
# By input: a FrameMapping or, if the call had a list of crops, a list of them.
Mappings: TypeAlias = dict[str, Any]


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
    frame: Pair = field(default=(0, 0), compare=False)  # its height and width

    def to_frame(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Where a point of the network's input, or arrays of them, lie in the frame."""
        return (
            self.source.x + (x - self.target.x) * self.source.width / self.target.width,
            self.source.y + (y - self.target.y) * self.source.height / self.target.height,
        )

    def to_network(self, x: Any, y: Any) -> tuple[Any, Any]:
        return FrameMapping(self.target, self.source).to_frame(x, y)


def checked_crops(crop: Crops) -> Box | list[Box]:
    items = checks.listed("crop", crop, MAX_CROPS)
    if items and not any(map(np.isscalar, items)):
        return [_checked_box(item) for item in items]
    return _checked_box(items)


def fitted(frame: Pair, crop: Box | None, size: Pair, fit: str) -> FrameMapping:
    """`frame` and `size` are each (height, width)."""
    source = crop or Box(0, 0, frame[1], frame[0])
    if source.width > frame[1] - source.x or source.height > frame[0] - source.y:
        inside = f"(x, y, width, height) inside a frame {frame[1]} wide and {frame[0]} high"
        raise invalid("crop", source, inside)
    target = Box(0, 0, size[1], size[0])
    if fit == "letterbox":
        target = _centred(source, within=target)
    elif fit == "cover":
        source = _centred(target, within=source)
    return FrameMapping(source, target, frame)


def _checked_box(sides: object) -> Box:
    numbers = checks.wholes("crop", sides, 0)
    if len(numbers) != 4 or 0 in numbers[2:]:
        raise invalid("crop", numbers, "(x, y, width, height), or a list of them, and none empty")
    return Box(*numbers)


def _centred(box: Box, within: Box) -> Box:
    """The largest box of the same aspect that fits."""
    ratio = min(within.width / box.width, within.height / box.height)
    width, height = max(1, round(box.width * ratio)), max(1, round(box.height * ratio))
    x, y = within.x + (within.width - width) // 2, within.y + (within.height - height) // 2
    return Box(x, y, width, height)
