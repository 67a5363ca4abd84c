"""Sampling an image or a volume at computed places."""

import itertools
import math
from dataclasses import dataclass
from functools import partial, reduce

from convserve import checks
from convserve.checks import Shape
from convserve.errors import invalid
from convserve.ir.access import Span
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Batch, Op
from convserve.ops.indexing import take

_CUBIC_A = -0.75


@dataclass(frozen=True)
class GridSample(Op):
    """ONNX `GridSample`, of [batch, channels, sides...] at [batch, places..., coordinates]."""

    tag = "grid_sample"
    arity = 2
    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, ("nearest", "linear", "cubic"))
        checks.one_of("padding_mode", self.padding_mode, ("zeros", "border", "reflection"))
        self._keep(align_corners=checks.flag("align_corners", self.align_corners))

    def output_shape(self, *inputs: Shape) -> Shape:
        x, grid = inputs
        if not 3 <= len(x) == len(grid) <= 5 or (grid[0], grid[-1]) != (x[0], len(x) - 2):
            expected = f"[batch, places..., a coordinate for each side] for an input of {list(x)}"
            raise invalid("the grid's shape", grid, expected)
        return *x[:2], *grid[1:-1]

    def batched(self, batch: Batch) -> Op | None:
        return self if all(batch.stacked) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x, grid), apply = inputs, graph.apply
        shape, (batch, channels, *sides) = self.output_shape(x.shape, grid.shape), x.shape
        pixels = graph.reshape(x, (batch, channels, math.prod(sides))).transposed((0, 2, 1))
        grid = graph.reshape(grid, (batch, math.prod(shape[2:]), len(sides)))
        axes = []
        for axis, side in enumerate(sides):
            coordinate = graph.slice(grid, 2, Span(len(sides) - 1 - axis, 1))
            axes.append(self._taps(graph, coordinate, side, math.prod(sides[axis + 1 :])))
        terms = []
        for corner in itertools.product(*axes):
            offsets, weights, insides = zip(*corner, strict=True)
            value = take(graph, pixels, reduce(partial(apply, "add"), offsets))
            if self.padding_mode == "zeros":
                value = apply("where", reduce(partial(apply, "and"), insides), value, 0.0)
            terms.append(reduce(partial(apply, "multiply"), weights, value))
        return graph.reshape(reduce(partial(apply, "add"), terms).transposed((0, 2, 1)), shape)

    def _taps(
        self, graph: Builder, coordinate: Operand, side: int, stride: int
    ) -> list[tuple[Operand, Operand | float, Operand]]:
        """Along one side, each tap's offset, its weight, and whether it lies inside."""
        apply, middle = graph.apply, (side - 1) / 2
        at = apply(
            "add", apply("multiply", coordinate, middle if self.align_corners else side / 2), middle
        )
        at = at if self.mode == "cubic" else self._padded(graph, at, side)
        first = apply("round" if self.mode == "nearest" else "floor", at)
        share, taps = apply("subtract", at, first), []
        for step in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[self.mode]:
            place = self._padded(graph, apply("add", first, step), side)
            held = apply("clip", place, alpha=0, beta=side - 1)
            offset = apply("multiply", apply("truncate", held, dtype="int64"), stride)
            distance = (
                apply("subtract", share, step) if step < 1 else apply("subtract", step, share)
            )
            taps.append((offset, self._weight(graph, distance, step), apply("equal", place, held)))
        return taps

    def _weight(self, graph: Builder, distance: Operand, step: int) -> Operand | float:
        if self.mode != "cubic":
            return 1.0 if self.mode == "nearest" else graph.apply("subtract", 1.0, distance)
        a = _CUBIC_A
        highest, *rest = (a + 2, -a - 3, 0, 1) if step in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        total: Operand | float = highest
        for coefficient in rest:
            total = graph.apply("add", graph.apply("multiply", distance, total), coefficient)
        return total

    def _padded(self, graph: Builder, at: Operand, side: int) -> Operand:
        apply = graph.apply
        low, span = (0.0, side - 1) if self.align_corners else (-0.5, side)
        if self.padding_mode == "reflection" and span:
            phase = apply("modulo", apply("subtract", at, low), 2 * span)
            at = apply("subtract", low + span, apply("abs", apply("subtract", phase, span)))
        return at if self.padding_mode == "zeros" else apply("clip", at, alpha=0, beta=side - 1)
