"""Softmax."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from convserve import checks
from convserve.checks import Shape
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ir.problems.lines import AlongLines
from convserve.ops.base import Batch, Op
from convserve.ops.reduce import log_sum_exp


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
        return along_lines(graph, problems.Softmax, x, [self.axis % len(x.shape)])


@dataclass(frozen=True)
class LogSoftmax(Softmax):
    tag = "log_softmax"

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        largest, rest = log_sum_exp(graph, x, [self.axis % len(x.shape)])
        return graph.apply("subtract", graph.apply("subtract", x, largest), rest)


def along_lines(
    graph: Builder, kind: type[AlongLines], x: Operand, axes: Sequence[int], **fields: Any
) -> Operand:
    """On the tensor as it lies, if these neighbouring axes are neighbours there too."""
    own = x.access.base_axes(axes)
    if not own or own[-1] - own[0] >= len(own):
        x, own = graph.stored(x), tuple(axes)
    return graph.emit(kind, [x.base], x.access.base, axes=own, **fields).seen(x.access)
