"""Tensors that need no input."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand, digest
from convserve.ir.tensors import EXACT_DTYPES
from convserve.ops.base import Op
from convserve.ops.sizes import Size, checked_sizes, resolved


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A fixed tensor. Without `dtype` it holds finite real numbers."""

    tag = "constant"
    arity = 0

    value: Array
    dtype: str | None = None

    def __post_init__(self) -> None:
        if self.dtype is None:
            self._keep(value=checks.finite_floats("value", self.value))
        else:
            checks.one_of("dtype", self.dtype, ("float32", *EXACT_DTYPES))
            value = checks.typed("value", self.value, self.dtype)
            self._keep(value=checks.frozen(value, np.dtype(self.dtype).type))
        if self.value.ndim > checks.MAX_RANK or not self.value.size:
            expected = f"at most {checks.MAX_RANK} axes, none empty"
            raise invalid("value.shape", self.value.shape, expected)

    @cached_property
    def _digest(self) -> Hashable:
        return digest(self.value)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.value.shape

    def output_type(self, *inputs: str) -> str:
        return self.dtype or "float32"

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.constant(self.value, self._digest)

    def reference(self, *inputs: Array) -> Array:
        return self.value


@dataclass(frozen=True)
class Sizes(Op):
    """An int64 vector of lengths that follow from the call, for a model that computes with them."""

    tag = "sizes"
    arity = 0
    values: tuple[Size, ...]

    def __post_init__(self) -> None:
        self._keep(values=checked_sizes("values", self.values))

    def output_shape(self, *inputs: Shape) -> Shape:
        return (len(self.values),)

    def output_type(self, *inputs: str) -> str:
        return "int64"

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.constant(self.reference())

    def reference(self, *inputs: Array) -> Array:
        return np.array(resolved(self.values), np.int64)
