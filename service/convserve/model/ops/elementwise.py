"""Ops that work value by value, or along one axis."""

import math
from dataclasses import dataclass
from itertools import zip_longest

from convserve import checks
from convserve.checks import FloatArray, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.model.ops.base import Op

# Each activation's (alpha, beta) when not given; None where it has no such parameter.
_DEFAULTS: dict[str, tuple[float | None, float | None]] = {
    "relu": (None, None),
    "relu6": (None, None),
    "clip": (-math.inf, math.inf),
    "leaky_relu": (0.01, None),
    "sigmoid": (None, None),
    "silu": (None, None),
    "hard_sigmoid": (1 / 6, 0.5),
    "hard_swish": (None, None),
}
BINARY_KINDS = ("add", "subtract", "multiply", "divide", "prelu")


@dataclass(frozen=True)
class Activation(Op):
    """relu, relu6, sigmoid, silu, hard_swish, or one of these:

    clip: to [alpha, beta]; leaky_relu: slope alpha; hard_sigmoid: alpha * x + beta in [0, 1].
    """

    tag = "activation"

    kind: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        defaults = _DEFAULTS[checks.one_of("kind", self.kind, _DEFAULTS)]
        for name, default in zip(("alpha", "beta"), defaults, strict=True):
            given = getattr(self, name)
            if default is not None:
                value = default if given is None else given
                self._keep(**{name: checks.real(name, value, finite=self.kind != "clip")})
            elif given is not None:
                raise invalid(name, given, f"none, since {self.kind} has no {name}")

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]


@dataclass(frozen=True)
class Binary(Op):
    """add, subtract, multiply, divide or prelu (the second input is the slope), broadcast."""

    tag = "binary"
    arity = 2

    kind: str

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, BINARY_KINDS)

    def output_shape(self, *inputs: Shape) -> Shape:
        left, right = inputs
        axes = list(zip_longest(reversed(left), reversed(right), fillvalue=1))[::-1]
        if any(a != b and 1 not in (a, b) for a, b in axes):
            raise InvalidArgument(f"shapes {list(left)} and {list(right)} do not broadcast.")
        return tuple(max(lengths) for lengths in axes)


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A fixed float32 tensor."""

    tag = "constant"
    arity = 0

    value: FloatArray

    def __post_init__(self) -> None:
        self._keep(value=checks.finite_floats("value", self.value))
        if self.value.ndim > checks.MAX_RANK or not self.value.size:
            expected = f"at most {checks.MAX_RANK} axes, none empty"
            raise invalid("value.shape", self.value.shape, expected)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.value.shape


@dataclass(frozen=True)
class Softmax(Op):
    tag = "softmax"

    axis: int = -1

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        checks.axis_of(self.axis, inputs[0])
        return inputs[0]
