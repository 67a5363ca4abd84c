"""Ops that work value by value. `ir.functions` lists their kinds."""

import math
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import invalid
from convserve.ir import functions
from convserve.ir.builder import Builder, Operand, broadcast_shape
from convserve.ir.functions import FUNCTIONS
from convserve.ir.tensors import EXACT_DTYPES
from convserve.ops.base import Batch, Op, common_type

_CLIPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
_NUMBERS = "float32", "int32", "int64"
_TYPES = {"real": _NUMBERS[:1], "number": _NUMBERS, "test": (*_NUMBERS, "bool"), "logic": ("bool",)}
UNARY_KINDS = (*_CLIPS, *(name for name, it in FUNCTIONS.items() if it.arity == 1))
BINARY_KINDS = tuple(name for name, it in FUNCTIONS.items() if it.arity == 2)


class _Broadcasting(Op):
    def output_shape(self, *inputs: Shape) -> Shape:
        return broadcast_shape(*inputs)

    def batched(self, batch: Batch) -> Op | None:
        result = broadcast_shape(*batch.inputs)
        stacked = (it for it, own in zip(batch.inputs, batch.stacked, strict=True) if own)
        aligned = all(len(it) == len(result) and it[0] == result[0] for it in stacked)
        return self if aligned else None


def _result_type(function: str, inputs: tuple[str, ...]) -> str:
    domain = FUNCTIONS[function].domain
    own = common_type(inputs, _TYPES[domain])
    return "bool" if domain == "test" else own


@dataclass(frozen=True)
class Activation(_Broadcasting):
    """A function of each value. `alpha` and `beta` are for the kinds that have parameters."""

    tag = "activation"

    kind: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, UNARY_KINDS)
        defaults = () if self.kind in _CLIPS else FUNCTIONS[self.kind].parameters
        for position, name in enumerate(("alpha", "beta")):
            given = getattr(self, name)
            if position < len(defaults):
                value = defaults[position] if given is None else given
                self._keep(**{name: checks.real(name, value, finite=self.kind != "clip")})
            elif given is not None:
                raise invalid(name, given, f"none, since {self.kind} has no {name}")

    @property
    def function(self) -> functions.Activation:
        if self.kind in _CLIPS:
            return functions.Activation("clip", *_CLIPS[self.kind])
        return functions.Activation(self.kind, self.alpha or 0.0, self.beta or 0.0)

    def output_type(self, *inputs: str) -> str:
        return _result_type(self.function.kind, inputs)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.activate(self.function, inputs[0])

    def reference(self, *inputs: Array) -> Array:
        return self.function(inputs[0])


@dataclass(frozen=True)
class Binary(_Broadcasting):
    """A function of two inputs, broadcast as in NumPy."""

    tag = "binary"
    arity = 2

    kind: str

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, BINARY_KINDS)

    def output_type(self, *inputs: str) -> str:
        return _result_type(self.kind, inputs)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        x, y = inputs
        exponent = graph.numbers.get(y.value) if self.kind == "power" else None
        if exponent is None or abs(exponent) not in (0.5, 1, 2, 3, 4):
            return graph.apply(self.kind, x, y)
        # The usual powers, without a call of the C library for each value.
        result = graph.apply("sqrt", x) if abs(exponent) == 0.5 else x
        for _ in range(int(abs(exponent)) - 1):
            result = graph.apply("multiply", result, x)
        result = graph.apply("reciprocal", result) if exponent < 0 else result
        return graph.broadcast(result, self.output_shape(x.shape, y.shape))

    def reference(self, *inputs: Array) -> Array:
        return functions.evaluate(self.kind, *inputs)


@dataclass(frozen=True)
class Where(_Broadcasting):
    """The second input where the first is true, and else the third."""

    tag = "where"
    arity = 3

    def output_type(self, *inputs: str) -> str:
        common_type(inputs[:1], ("bool",))
        return common_type(inputs[1:], _TYPES["test"])

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.apply("where", *inputs)

    def reference(self, *inputs: Array) -> Array:
        return functions.evaluate("where", *inputs)


@dataclass(frozen=True)
class Cast(_Broadcasting):
    """To float32, int32, int64 or bool. A real number becomes an integer by rounding to zero."""

    tag = "cast"

    dtype: str

    def __post_init__(self) -> None:
        checks.one_of("dtype", self.dtype, ("float32", *EXACT_DTYPES))

    def output_type(self, *inputs: str) -> str:
        return self.dtype

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        if x.dtype == self.dtype:
            return x
        if self.dtype == "bool":
            return graph.apply("not_equal", x, 0)
        return graph.apply("truncate" if x.dtype == "float32" else "identity", x, dtype=self.dtype)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0], self.dtype)
