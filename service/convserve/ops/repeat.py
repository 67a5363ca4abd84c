"""Ops that repeat a tensor's values."""

from dataclasses import dataclass

import numpy as np

from convserve.checks import Array, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand, broadcast_shape
from convserve.ops.base import Batch, Moving, Op
from convserve.ops.sizes import Size, checked_sizes, resolved


@dataclass(frozen=True)
class Expand(Moving):
    """The input broadcast against `shape`."""

    tag = "expand"
    shape: tuple[Size, ...]

    def __post_init__(self) -> None:
        self._keep(shape=checked_sizes("shape", self.shape))

    def output_shape(self, *inputs: Shape) -> Shape:
        return broadcast_shape(inputs[0], resolved(self.shape))

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.broadcast(inputs[0], self.output_shape(inputs[0].shape))

    def reference(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], self.output_shape(inputs[0].shape))


@dataclass(frozen=True)
class Tile(Moving):
    """`repeats` has a count for every axis."""

    tag = "tile"
    repeats: tuple[Size, ...]

    def __post_init__(self) -> None:
        self._keep(repeats=checked_sizes("repeats", self.repeats))

    def output_shape(self, *inputs: Shape) -> Shape:
        repeats = resolved(self.repeats)
        if len(repeats) != len(inputs[0]) or min(repeats, default=0) < 0:
            raise invalid("repeats", repeats, f"a count for each axis of {list(inputs[0])}")
        return tuple(length * count for length, count in zip(inputs[0], repeats, strict=True))

    def batched(self, batch: Batch) -> Op | None:
        return self if self.repeats[0] == 1 else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        for axis, count in enumerate(resolved(self.repeats)):
            before, (length, *after) = x.shape[:axis], x.shape[axis:]
            x = graph.reshape(x, (*before, 1, length, *after))
            x = graph.broadcast(x, (*before, count, length, *after))
            x = graph.reshape(x, (*before, count * length, *after))
        return x

    def reference(self, *inputs: Array) -> Array:
        return np.tile(inputs[0], resolved(self.repeats))
