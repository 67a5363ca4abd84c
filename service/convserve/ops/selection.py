"""Ops whose result has as many rows as the data decides. They run on the host."""

from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import Unimplemented, invalid
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Op, common_type

_BLOCK = 128  # boxes whose overlaps are worked out at once


class _Selecting(Op):
    """Its `output_shape` is the largest that it can have."""

    varies = True

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        raise Unimplemented(f"{self.tag} runs on the host, after the plan.")


@dataclass(frozen=True)
class NonZero(_Selecting):
    """int64 [axes, count]: where the input is not zero, in row-major order."""

    tag = "non_zero"

    def output_shape(self, *inputs: Shape) -> Shape:
        return len(inputs[0]), int(np.prod(inputs[0]))

    def output_type(self, *inputs: str) -> str:
        return "int64"

    def reference(self, *inputs: Array) -> Array:
        return np.argwhere(inputs[0]).T


@dataclass(frozen=True)
class NonMaxSuppression(_Selecting):
    """ONNX's, of boxes [batch, count, 4] and scores [batch, classes, count].

    It gives int64 [kept, 3]: each box's batch, class and index. `limit` is for each class.
    """

    tag = "non_max_suppression"
    arity = 2
    limit: int
    iou: float
    score: float | None = None
    centred: bool = False  # whether a box is a centre and a size, and not two corners

    def __post_init__(self) -> None:
        self._keep(
            limit=checks.whole("limit", self.limit, 0),
            iou=checks.real("iou", self.iou),
            score=None if self.score is None else checks.real("score", self.score, finite=False),
            centred=checks.flag("centred", self.centred),
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        boxes, scores = inputs
        if len(scores) != 3 or boxes != (scores[0], scores[2], 4):
            expected = "[batch, count, 4] and [batch, classes, count]"
            raise invalid("the shapes of boxes and scores", [list(boxes), list(scores)], expected)
        return scores[0] * scores[1] * min(self.limit, scores[2]), 3

    def output_type(self, *inputs: str) -> str:
        common_type(inputs, ("float32",))
        return "int64"

    def reference(self, *inputs: Array) -> Array:
        boxes, scores = inputs
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centred:
            first, second = first - second / 2, first + second / 2
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        passing = scores == scores if self.score is None else scores > self.score
        rows = [np.empty((0, 3), np.int64)]
        for image, label in np.argwhere(passing.any(2)):
            (order,) = passing[image, label].nonzero()
            order = order[np.argsort(-scores[image, label, order], kind="stable")]
            kept = order[suppress(corners[image, order], self.iou, self.limit)]
            rows.append(np.stack(np.broadcast_arrays(image, label, kept), 1))
        return np.concatenate(rows)


def suppress(corners: Array, iou: float, limit: int) -> list[int]:
    """Greedy suppression of [count, 4] boxes that come best first: the places of those kept."""
    kept: list[int] = []
    sides = np.ascontiguousarray(corners.T)
    for start in range(0, len(corners), _BLOCK):
        if len(kept) >= limit:
            break
        free = np.arange(start, min(start + _BLOCK, len(corners)))
        if kept:
            free = free[~_overlap(sides[:, free], sides[:, kept], iou).any(1)]
        rows = np.packbits(_overlap(sides[:, free], sides[:, free], iou), 1, "little")
        beaten = 0
        for place, (index, row) in enumerate(zip(free.tolist(), rows, strict=True)):
            if not beaten >> place & 1:
                kept.append(index)
                beaten |= int.from_bytes(row.tobytes(), "little")
    return kept[:limit]


def _overlap(first: Array, second: Array, iou: float) -> Array:
    """[first's boxes, second's]: whether their intersection over union is more than `iou`."""
    a, b = first[:, :, None], second[:, None]
    shared = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    np.maximum(shared, 0, out=shared)
    shared *= np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    with np.errstate(all="ignore"):
        return np.asarray((shared > 0) & (shared / union > iou))
