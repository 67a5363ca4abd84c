"""One image's predictions that pass a call's threshold, best first."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.cpu import _native
from convserve.ops.detect import HEADS, Detect, pyramid

_MOST = 30_000  # as Ultralytics has it


class Selection(NamedTuple):
    """What one call wants."""

    score: float
    classes: tuple[int, ...] | None


class Candidates(NamedTuple):
    """Each has an item, or a column, for every box."""

    anchors: Array
    scores: Array
    classes: Array
    boxes: Array  # x1, y1, x2, y2 in the network's pixels

    def take(self, positions: Array) -> "Candidates":
        return Candidates(*(it.take(positions, -1) for it in self))


def best_first(
    values: Array, extra: int, detect: Detect, size: Pair, wanted: Selection
) -> Candidates:
    """`values` has a column for each anchor, which ends in `extra` others."""
    scores, classes = _best_classes(
        values[4 : len(values) - extra], detect.head or "", wanted.score
    )
    passing = np.flatnonzero(scores > wanted.score)
    if wanted.classes is not None:
        passing = passing[np.isin(classes[passing], wanted.classes)]
    # Ties keep their order. Positive floats sort as their bits do, and a plain sort is quick.
    keys = passing - (scores[passing].view(np.int32).astype(np.int64) << 32)
    keys.sort()
    anchors = keys[:_MOST] & 0xFFFFFFFF
    boxes = _corners(values[:4].take(anchors, 1), anchors, detect, size, values.shape[1])
    found = Candidates(anchors, scores[anchors], classes[anchors], boxes)
    finite = np.isfinite(boxes)
    return found if finite.all() else found.take(np.flatnonzero(finite.all(0)))


def _best_classes(values: Array, head: str, threshold: float) -> tuple[Array, Array]:
    if head == "yolov10":
        return values[0], values[1].astype(np.int32)
    scores, classes = np.zeros(values.shape[1], np.float32), np.zeros(values.shape[1], np.int32)
    if HEADS[head] == 4:
        _native.best_classes(values, scores, classes)
        return scores, classes
    likely = np.flatnonzero(values[0] > threshold)  # no class scores more than the objectness
    best, winners = scores[likely], classes[likely]
    _native.best_classes(values[1:].T[likely].T, best, winners)
    scores[likely], classes[likely] = best * values[0, likely], winners
    return scores, classes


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
