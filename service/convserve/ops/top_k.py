"""The places of the largest or smallest values."""

import math
from dataclasses import dataclass

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import invalid
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ir.problems.indexing import top_indices
from convserve.ops.base import Batch, Op, common_type, with_length
from convserve.ops.sizes import Size, checked_size, evaluate


@dataclass(frozen=True)
class TopK(Op):
    """The int64 indices of the `k` largest values, the largest first. GatherElements gets them.

    Equal values come in the order of their indices, or with `last` in the reverse.
    """

    tag = "top_k"
    k: Size
    axis: int = -1
    largest: bool = True
    last: bool = False

    def __post_init__(self) -> None:
        self._keep(
            k=checked_size("k", self.k),
            axis=checks.whole("axis", self.axis),
            largest=checks.flag("largest", self.largest),
            last=checks.flag("last", self.last),
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        axis, k = checks.axis_of(self.axis, inputs[0]), evaluate(self.k, {})
        if not 0 <= k <= inputs[0][axis]:
            raise invalid("k", k, f"at most the axis's {inputs[0][axis]}")
        return with_length(inputs[0], axis, k)

    def output_type(self, *inputs: str) -> str:
        common_type(inputs, ("float32", "int32", "int64"))
        return "int64"

    def batched(self, batch: Batch) -> Op | None:
        return self if batch.spares(self.axis) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        shape, axis = self.output_shape(x.shape), self.axis % len(x.shape)
        lines = around(x.shape, axis)
        fields = {"largest": self.largest, "prefers_last": self.last}
        given, result = [graph.reshape(x, lines)], with_length(lines, 1, shape[axis])
        return graph.reshape(
            graph.emit(problems.TopK, given, result, "int64", None, **fields), shape
        )

    def reference(self, *inputs: Array) -> Array:
        count = self.output_shape(inputs[0].shape)[self.axis]
        return top_indices(inputs[0], count, self.axis, self.largest, self.last)


@dataclass(frozen=True)
class ArgMax(Op):
    """The index of the largest value, on an axis that stays with a length of 1."""

    tag = "argmax"
    axis: int = -1
    last: bool = False

    def __post_init__(self) -> None:
        self._keep(axis=self._top.axis, last=self._top.last)

    @property
    def _top(self) -> TopK:
        return TopK(1, self.axis, self.tag == "argmax", self.last)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._top.output_shape(*inputs)

    def output_type(self, *inputs: str) -> str:
        return self._top.output_type(*inputs)

    def batched(self, batch: Batch) -> Op | None:
        return self._top.batched(batch)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return self._top.lower(graph, *inputs)


@dataclass(frozen=True)
class ArgMin(ArgMax):
    tag = "argmin"


def around(shape: Shape, axis: int) -> Shape:
    """As [outer, length, inner]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
