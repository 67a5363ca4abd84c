"""One image's predictions, best first. Only those that are asked for are decoded."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.ops.detect import HEADS, Detect, pyramid

_MOST = 30_000  # as Ultralytics has it
_CHUNK = 128


class Selection(NamedTuple):
    """What one call wants."""

    score: float
    classes: tuple[int, ...] | None


class Candidates(NamedTuple):
    """Each has a column, or an item."""

    anchors: Array
    scores: Array
    classes: Array
    boxes: Array  # x1, y1, x2, y2 in the network's pixels

    def take(self, which: Array | slice | np.bool) -> "Candidates":
        return Candidates(*(it[..., which] for it in self))


def joined(parts: list[Candidates]) -> Candidates:
    return Candidates(*(np.concatenate(it, -1) for it in zip(*parts, strict=True)))


def best_first(
    values: Array, extra: int, detect: Detect, size: Pair, wanted: Selection
) -> Iterator[Candidates]:
    """`values` has a column for each anchor, which ends in `extra` others. Yields at least once."""
    head = detect.head or ""
    class_scores = values[HEADS[head] : len(values) - extra]
    if head == "yolov10":
        scores = values[4]
    elif HEADS[head] == 5:  # no class can score more than the objectness
        scores = np.zeros(values.shape[1], np.float32)
        likely = np.flatnonzero(values[4] > wanted.score)
        scores[likely] = class_scores.T[likely].max(1, initial=0) * values[4, likely]
    else:
        scores = class_scores.max(0)
    order = _ranked(scores, wanted.score)
    for start in range(0, max(len(order), 1), _CHUNK):
        anchors = order[start : start + _CHUNK]
        own = class_scores[:, anchors]
        classes = own[0].astype(np.int32) if head == "yolov10" else own.argmax(0).astype(np.int32)
        boxes = _corners(values[:4, anchors], anchors, detect, size, values.shape[1])
        keep = np.isfinite(boxes).all(0)
        if wanted.classes is not None:
            keep &= np.isin(classes, wanted.classes)
        chunk = Candidates(anchors, scores[anchors], classes, boxes)
        yield chunk if keep.all() else chunk.take(keep)


def _ranked(scores: Array, threshold: float) -> Array:
    """Ties keep their order. Positive floats sort as their bits do, and a plain sort is quick."""
    passing = np.flatnonzero(scores > threshold)
    keys = passing - (scores[passing].view(np.int32).astype(np.int64) << 32)
    keys.sort()
    return keys[:_MOST] & 0xFFFFFFFF


def _corners(boxes: Array, anchors: Array, detect: Detect, size: Pair, count: int) -> Array:
    if detect.head == "yolov10" and detect.task != "obb":
        return boxes
    centres, sides = boxes[:2], boxes[2:]
    if detect.head == "yolox":
        cells = _cells(size, count)[:, anchors]
        centres, sides = (centres + cells[:2]) * cells[2], np.exp(sides) * cells[2]
    return np.concatenate([centres - sides / 2, centres + sides / 2])


@lru_cache(maxsize=8)
def _cells(size: Pair, count: int) -> Array:
    """Each anchor's column, row and stride."""
    levels = [
        [*np.indices((rows, columns)).reshape(2, -1)[::-1], np.full(rows * columns, stride)]
        for stride, rows, columns in pyramid(size, count) or ()
    ]
    return np.concatenate(levels, 1, dtype=np.float32)
