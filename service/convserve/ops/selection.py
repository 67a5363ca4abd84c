"""Ops whose result has as many rows as the data decides. They run on the host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import Unimplemented, invalid
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Op, common_type

# From [count, 4] boxes that come best first, an IoU and a limit to the places of those kept.
Suppress = Callable[[Array, float, int], list[int]]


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
        with np.errstate(all="ignore"):
            return self.select(inputs[0], inputs[1], _suppress)

    def select(self, boxes: Array, scores: Array, suppress: Suppress) -> Array:
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centred:
            first, second = first - second / 2, first + second / 2
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        passing = scores == scores if self.score is None else scores > self.score
        rows = [np.empty((0, 3), np.int64)]
        for image, label in np.argwhere(passing.any(2)):
            (order,) = passing[image, label].nonzero()
            order = order[np.argsort(-scores[image, label, order], kind="stable")]
            kept = order[suppress(corners[image, order], max(self.iou, 0), self.limit)]
            rows.append(np.stack(np.broadcast_arrays(image, label, kept), 1))
        return np.concatenate(rows)


def _suppress(corners: Array, iou: float, limit: int) -> list[int]:
    """The reference of native/detect's `suppress`, which calls use."""
    kept: list[int] = []
    areas = np.prod(corners[:, 2:] - corners[:, :2], 1)
    for index, box in enumerate(corners):
        sides = np.minimum(corners[kept, 2:], box[2:]) - np.maximum(corners[kept, :2], box[:2])
        shared = np.prod(sides.clip(0), 1)
        if len(kept) < limit and not np.any(shared / (areas[kept] + areas[index] - shared) > iou):
            kept.append(index)
    return kept
