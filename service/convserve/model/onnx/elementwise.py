"""Import rules for operators that work value by value."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from convserve.checks import Array
from convserve.ir.functions import FUNCTIONS
from convserve.model.onnx import integers
from convserve.model.onnx.arithmetic import Operand, activate, binary, where
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported

_MAY_OVERFLOW = ("add", "subtract", "multiply", "power", "negate", "abs")


def _number(value: float) -> Array:
    return np.array(value, np.float32)


def _function(kind: str, op: Operator) -> Value:
    """One of the table's, of as many operands as the node has. Its parameter is `alpha`."""
    first, *rest = map(op.operand, range(len(op.inputs)))
    own, dtype = integers.onnx_type(first), integers.pipeline_type(first)
    if own in integers.NARROW and kind in _MAY_OVERFLOW:
        raise Unsupported(f"of {own}")
    if own != "float32" and FUNCTIONS[kind].domain == "real":
        raise Unsupported("of integers")
    if FUNCTIONS[kind].arity == 1:
        parameters = [op.attributes.get("alpha", it) for it in FUNCTIONS[kind].parameters]
        y: Operand = activate(op, integers.as_type(op, first), kind, *parameters)
    else:
        y = reduce(
            partial(binary, op, kind),
            rest,
            first if own == "float32" else integers.as_type(op, first, dtype),
        )
    if own in integers.NARROW and isinstance(y, Tensor):
        return integers.marked([activate(op, y, "truncate") if kind == "divide" else y], first)[0]
    return y


def _is_real(op: Operator) -> bool:
    return integers.onnx_type(op.value(0)) == "float32"


def _clip_to(op: Operator, low: float, high: float) -> Value:
    if low == 0 and high in (6, math.inf):
        return activate(op, op.tensor(), "relu6" if high == 6 else "relu")
    return activate(op, op.tensor(), "clip", min(low, high), high)


def _clip(op: Operator) -> Value:
    bounds = {index: op.given(index) for index in (1, 2) if op.given(index) is not None}
    if _is_real(op) and all(map(op.is_constant, bounds)):
        return _clip_to(op, op.number(1, "min", -math.inf), op.number(2, "max", math.inf))
    x: Value = op.value(0)
    for index, bound in bounds.items():
        x = _function("max" if index == 1 else "min", replace(op, inputs=[x, bound]))
    return x


def _relu(op: Operator) -> Value:
    if _is_real(op):
        return activate(op, op.tensor(), "relu")
    return _function("max", replace(op, inputs=[op.value(0), np.array(0)]))


def _extreme(kind: str, op: Operator) -> Value:
    """Of a tensor and one number, it is a clip."""
    if len(op.inputs) == 2 and _is_real(op):
        pair = op if isinstance(op.operand(0), Tensor) else replace(op, inputs=op.inputs[::-1])
        bound = pair.operand(1)
        if (
            not isinstance(bound, Tensor)
            and bound.size == 1
            and bound.ndim <= len(pair.value(0).shape)
        ):
            limits = (bound.item(), math.inf) if kind == "max" else (-math.inf, bound.item())
            return _clip_to(pair, *limits)
    return _function(kind, op)


def _power(op: Operator) -> Value:
    exponent = op.operand(1)
    if _is_real(op):
        x = op.tensor()
        if (
            not isinstance(exponent, Tensor)
            and exponent.ravel().tolist() == [2]
            and exponent.ndim <= x.rank
        ):
            return binary(op, "multiply", x, x)
        return binary(op, "power", x, exponent)
    if integers.onnx_type(exponent) != "float32":
        return _function("power", op)
    x = integers.exact(op)
    return integers.as_type(
        op, binary(op, "power", integers.as_type(op, x, "float32"), exponent), x.dtype
    )


def _negate(op: Operator) -> Value:
    return (
        binary(op, "multiply", op.tensor(), _number(-1))
        if _is_real(op)
        else _function("negate", op)
    )


def _hard_sigmoid(op: Operator) -> Value:
    alpha = op.attributes.get("alpha", 0.2)
    # Some exporters write a sixth with six digits.
    alpha = 1 / 6 if math.isclose(alpha, 1 / 6, rel_tol=3e-6) else alpha
    return activate(op, op.tensor(), "hard_sigmoid", alpha, op.attributes.get("beta", 0.5))


def _scaled(op: Operator, kind: str, inner: float, outer: float, *parameters: float) -> Value:
    """outer * f(inner * x)."""
    x = op.tensor() if inner == 1 else binary(op, "multiply", op.tensor(), _number(inner))
    y = activate(op, x, kind, *parameters)
    return y if outer == 1 else binary(op, "multiply", y, _number(outer))


def _swish(op: Operator) -> Value:
    alpha = op.attributes.get("alpha", 1)
    return _scaled(op, "silu", alpha, 1 / alpha)


def _celu(op: Operator) -> Value:
    alpha = op.attributes.get("alpha", 1)
    return _scaled(op, "elu", 1 / alpha, alpha, 1)


def _selu(op: Operator) -> Value:
    return _scaled(
        op, "elu", 1, op.attributes.get("gamma", 1.0507010), op.attributes.get("alpha", 1.6732632)
    )


def _thresholded_relu(op: Operator) -> Value:
    x = op.tensor()
    return where(
        op, binary(op, "greater", x, _number(op.attributes.get("alpha", 1))), x, _number(0)
    )


def _is_inf(op: Operator) -> Value:
    x, signs = op.tensor(), {"detect_positive": math.inf, "detect_negative": -math.inf}
    tests = [
        binary(op, "equal", x, _number(it))
        for name, it in signs.items()
        if op.attributes.get(name, 1)
    ]
    return reduce(partial(binary, op, "or"), tests or [binary(op, "less", x, x)])


def _mean(op: Operator) -> Value:
    total = reduce(
        partial(binary, op, "add"), map(op.operand, range(1, len(op.inputs))), op.tensor()
    )
    return binary(op, "divide", total, _number(len(op.inputs)))


def _where(op: Operator) -> Value:
    y = where(op, integers.exact(op), integers.exact(op, 1), op.operand(2))
    return integers.marked([y], op.value(1))[0]


RULES: dict[str, Rule] = {
    **{it.onnx: partial(_function, name) for name, it in FUNCTIONS.items() if it.onnx},
    "Celu": _celu,
    "Clip": _clip,
    "Gelu": lambda op: _function(
        "gelu_tanh" if op.attributes.get("approximate") == "tanh" else "gelu", op
    ),
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_inf,
    "Max": partial(_extreme, "max"),
    "Mean": _mean,
    "Min": partial(_extreme, "min"),
    "Mod": lambda op: _function("fmod" if op.attributes.get("fmod") else "modulo", op),
    "Neg": _negate,
    "Pow": _power,
    "Relu": _relu,
    "Selu": _selu,
    "Sum": partial(_function, "add"),
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
    "Where": _where,
}
