"""Reductions over some axes."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Batch, Op, axes_of, common_type

_NUMBERS = "float32", "int32", "int64"
# The types that each kind takes.
_KINDS = {
    **dict.fromkeys(("max", "min"), (*_NUMBERS, "bool")),
    **dict.fromkeys(("sum", "product", "sum_square", "l1"), _NUMBERS),
    **dict.fromkeys(("mean", "l2", "log_sum", "log_sum_exp"), ("float32",)),
}
_FUNCTIONS = {"sum": "add", "mean": "add", "product": "multiply", "max": "max", "min": "min"}


def reduce(graph: Builder, kind: str, x: Operand, axes: Collection[int]) -> Operand:
    """A sum, mean, product, max or min. The axes stay, with a length of 1."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        return x
    if (own := x.access.base_axes(axes)) is None:
        return reduce(graph, kind, graph.stored(x), axes)
    base = x.access.base
    shape = tuple(1 if axis in own else length for axis, length in enumerate(base))
    whole_planes = len(base) == 4 and shape == (*base[:2], 1, 1) and x.dtype == "float32"
    fed = graph.producers.get(x.value)
    # A pool takes every form of an image, and a Reduce takes the chain before it.
    if (
        whole_planes
        and kind in ("mean", "max")
        and not (
            fed and isinstance(fed.problem, problems.Elementwise) and not fed.problem.activation
        )
    ):
        pooling = "max" if kind == "max" else "average"
        y = graph.emit(problems.Pool, [x.base], shape, kind=pooling, kernel=base[2:])
    else:
        y = graph.emit(
            problems.Reduce,
            [x.base],
            shape,
            x.dtype,
            kind=_FUNCTIONS[kind],
            scale=1 / count if kind == "mean" else 1.0,
            integer=x.dtype.startswith("int"),
        )
    return y.seen(x.access.reduced(axes, shape))


def log_sum_exp(graph: Builder, x: Operand, axes: Collection[int]) -> tuple[Operand, Operand]:
    """As two terms: what was taken out so that no power overflows, and the rest."""
    largest = graph.apply("clip", reduce(graph, "max", x, axes), alpha=-3e38, beta=3e38)
    powers = graph.apply("exp", graph.apply("subtract", x, largest))
    return largest, graph.apply("log", reduce(graph, "sum", powers, axes))


@dataclass(frozen=True)
class Reduce(Op):
    """ONNX's `ReduceSum` and its kin, over `axes` or over all."""

    tag = "reduce"
    kind: str
    axes: tuple[int, ...] | None = None
    keepdims: bool = True

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, _KINDS)
        self._keep(keepdims=checks.flag("keepdims", self.keepdims))
        if self.axes is not None:
            self._keep(axes=checks.one_or_more("axes", self.axes))

    def _axes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(range(len(shape)) if self.axes is None else axes_of(self.axes, shape))

    def output_shape(self, *inputs: Shape) -> Shape:
        axes = self._axes(inputs[0])
        lengths = ((axis in axes, n) for axis, n in enumerate(inputs[0]))
        return tuple(1 if gone else n for gone, n in lengths if self.keepdims or not gone)

    def output_type(self, *inputs: str) -> str:
        return common_type(inputs, _KINDS[self.kind])

    def batched(self, batch: Batch) -> Op | None:
        return None if 0 in self._axes(batch.inputs[0]) else self

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,), kind, axes = inputs, self.kind, self._axes(inputs[0].shape)
        if kind == "log_sum_exp":
            y = graph.apply("add", *log_sum_exp(graph, x, axes))
        else:
            if kind in ("l1", "l2", "sum_square"):
                x = graph.apply("abs", x) if kind == "l1" else graph.apply("multiply", x, x)
            y = reduce(graph, kind if kind in _FUNCTIONS else "sum", x, axes)
            if kind in ("l2", "log_sum"):
                y = graph.apply("sqrt" if kind == "l2" else "log", y)
        return graph.reshape(y, self.output_shape(inputs[0].shape))

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        if x.size:
            return super().reference(x)
        # Each kind's result over nothing.
        whole = x.dtype.kind == "i"
        low, high = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if whole else (-np.inf, np.inf)
        empty = {"max": low, "min": high, "product": 1, "log_sum": low, "log_sum_exp": low}
        value = self.kind == "min" if x.dtype == bool else empty.get(self.kind, 0)
        return np.full(self.output_shape(x.shape), value, x.dtype)
