"""Softmax."""

from dataclasses import dataclass

from convserve import checks
from convserve.checks import Shape
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Batch, Op


@dataclass(frozen=True)
class Softmax(Op):
    tag = "softmax"

    axis: int = -1

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        checks.axis_of(self.axis, inputs[0])
        return inputs[0]

    def batched(self, batch: Batch) -> Op | None:
        return self if batch.spares(self.axis) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        return graph.emit(problems.Softmax, [x], x.shape, axis=self.axis % len(x.shape))
