"""Every elementwise function. Each back end has a kernel line of the same name.

Those are in native/ops/functions.cpp and kernels/common/functions.cl.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from convserve.checks import Array


class Function(NamedTuple):
    reference: Callable[..., Any]  # of its operands, then its parameters
    onnx: str = ""  # the operator that is this function, with the same parameters
    arity: int = 1
    parameters: tuple[float, ...] = ()  # the defaults of alpha and beta
    # "real": of real numbers. "number": of integers too. "test": of either, giving a bool.
    # "logic": of bools.
    domain: Literal["real", "number", "test", "logic"] = "real"
    cost: float = 1  # about how many vector instructions it takes


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _divide(x: Array, y: Array) -> Any:
    """Integers divide towards zero, and give 0 for a divisor of 0."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(y)))


def _gelu_tanh(x: Array) -> Any:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


_erf = np.vectorize(math.erf, [float])
_erfc = np.vectorize(math.erfc, [float])
_LIBRARY = 150  # a call of the C library for each lane

FUNCTIONS = {
    "identity": Function(lambda x: x, domain="number"),
    "clip": Function(np.clip, parameters=(-math.inf, math.inf), cost=2),
    "leaky_relu": Function(lambda x, a: np.where(x < 0, a * x, x), "LeakyRelu", 1, (0.01,), cost=3),
    "sigmoid": Function(_sigmoid, "Sigmoid", cost=15),
    "silu": Function(lambda x: x * _sigmoid(x), cost=15),
    "hard_sigmoid": Function(lambda x, a, b: np.clip(a * x + b, 0, 1), "", 1, (1 / 6, 0.5), cost=3),
    "hard_swish": Function(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), "HardSwish", cost=4),
    "gelu": Function(lambda x: x * _erfc(-x / math.sqrt(2)) / 2, cost=14),
    "gelu_tanh": Function(_gelu_tanh, cost=18),
    "tanh": Function(np.tanh, "Tanh", cost=24),
    "mish": Function(lambda x: x * np.tanh(np.logaddexp(x, 0)), "Mish", cost=20),
    "softplus": Function(lambda x: np.logaddexp(x, 0), "Softplus", cost=30),
    "softsign": Function(lambda x: x / (1 + np.abs(x)), "Softsign", cost=7),
    "elu": Function(lambda x, a: np.where(x < 0, a * np.expm1(x), x), "Elu", 1, (1.0,), cost=24),
    "erf": Function(_erf, "Erf", cost=30),
    "exp": Function(np.exp, "Exp", cost=20),
    "log": Function(np.log, "Log", cost=28),
    "sqrt": Function(np.sqrt, "Sqrt", cost=6),
    "reciprocal": Function(lambda x: 1 / x, "Reciprocal", cost=5),
    "sin": Function(np.sin, "Sin", cost=_LIBRARY),
    "cos": Function(np.cos, "Cos", cost=_LIBRARY),
    "tan": Function(np.tan, "Tan", cost=_LIBRARY),
    "atan": Function(np.arctan, "Atan", cost=_LIBRARY),
    "floor": Function(np.floor, "Floor", cost=6),
    "ceil": Function(np.ceil, "Ceil", cost=6),
    "round": Function(np.rint, "Round", cost=5),
    "truncate": Function(np.trunc, cost=7),
    "abs": Function(np.abs, "Abs", domain="number"),
    "negate": Function(np.negative, domain="number"),
    "sign": Function(np.sign, "Sign", domain="number", cost=4),
    "is_nan": Function(np.isnan, "IsNaN", domain="test", cost=2),
    "not": Function(np.logical_not, "Not", domain="logic", cost=2),
    "add": Function(np.add, "Add", 2, domain="number"),
    "subtract": Function(np.subtract, "Sub", 2, domain="number"),
    "multiply": Function(np.multiply, "Mul", 2, domain="number"),
    "divide": Function(_divide, "Div", 2, domain="number", cost=5),
    "prelu": Function(lambda x, y: np.where(x < 0, x * y, x), "PRelu", 2, cost=3),
    "power": Function(_power, "Pow", 2, domain="number", cost=_LIBRARY),
    "min": Function(np.minimum, "Min", 2, domain="number", cost=3),
    "max": Function(np.maximum, "Max", 2, domain="number", cost=3),
    "modulo": Function(np.mod, "", 2, domain="number", cost=_LIBRARY),  # has the divisor's sign
    "fmod": Function(np.fmod, "", 2, domain="number", cost=_LIBRARY),  # has the dividend's
    "equal": Function(np.equal, "Equal", 2, domain="test", cost=2),
    "not_equal": Function(np.not_equal, "", 2, domain="test", cost=2),
    "less": Function(np.less, "Less", 2, domain="test", cost=2),
    "less_equal": Function(np.less_equal, "LessOrEqual", 2, domain="test", cost=2),
    "greater": Function(np.greater, "Greater", 2, domain="test", cost=2),
    "greater_equal": Function(np.greater_equal, "GreaterOrEqual", 2, domain="test", cost=2),
    "and": Function(np.logical_and, "And", 2, domain="logic"),
    "or": Function(np.logical_or, "Or", 2, domain="logic"),
    "xor": Function(np.logical_xor, "Xor", 2, domain="logic"),
    "where": Function(np.where, "Where", 3, domain="number", cost=2),
}


def evaluate(name: str, *operands: Array, alpha: float = 0.0, beta: float = 0.0) -> Array:
    function = FUNCTIONS[name]
    return np.asarray(function.reference(*operands, *(alpha, beta)[: len(function.parameters)]))


class Activation(NamedTuple):
    """A function of one real number, with its parameters. Each passes a NaN on."""

    kind: str = "identity"
    alpha: float = 0.0
    beta: float = 0.0

    def __call__(self, x: Array) -> Array:
        return evaluate(self.kind, x, alpha=self.alpha, beta=self.beta)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """If it only clips, which kernels do in their registers."""
        if self.kind == "identity":
            return -math.inf, math.inf
        return (float(self.alpha), float(self.beta)) if self.kind == "clip" else None


IDENTITY = Activation()
