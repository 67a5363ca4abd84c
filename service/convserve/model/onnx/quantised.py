"""Import rules for quantised operators.

Each becomes its real-valued operator between Quantize nodes, and lowering finds the integers
again. A tensor of 8 or 16 bits is a real one that holds whole numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.operator import Operator, Quantised, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.elementwise import Activation, Binary
from convserve.ops.quantize import INTEGER_DTYPES, Quantize

_MICROSOFT = "com.microsoft."
# Operators of that domain that mean what the standard ones do.
ALIASES = {_MICROSOFT + kind: kind for kind in ("QuantizeLinear", "DequantizeLinear")}
# Layers that quantisers leave on 8-bit tensors.
ON_CODES = ("MaxPool", "Resize")


class Parameters(NamedTuple):
    scale: Array
    zero: Array
    dtype: str | None  # None if the file does not say

    @classmethod
    def at(cls, op: Operator, index: int, dtype: str | None = None) -> "Parameters":
        """A scale, and the zero point after it."""
        if op.attributes.get("block_size"):
            raise Unsupported("in blocks")
        scale = op.constant(index, "scale").astype(np.float32).ravel()
        if op.given(index + 1) is None:
            return cls(scale, np.zeros(scale.size, int), dtype)
        zero = op.constant(index + 1, "zero point")
        if zero.dtype.name not in (*INTEGER_DTYPES, "int32") or zero.dtype.metadata:
            raise Unsupported("with anything but integers of 8 or 16 bits")
        if zero.size not in (1, scale.size):
            raise InvalidArgument(f"it has {scale.size} scales and {zero.size} zero points.")
        return cls(scale, np.broadcast_to(zero.ravel().astype(int), scale.size), zero.dtype.name)

    def placed(self, shape: Sequence[object], axis: int) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast along that axis."""
        lengths, count = [1] * len(shape), self.scale.size
        if count > 1:
            if isinstance(shape[axis], int) and shape[axis] != count:
                raise InvalidArgument(f"it has {count} scales for {shape[axis]} channels.")
            lengths[axis] = count
        return self.scale.reshape(lengths), self.zero.reshape(lengths)

    def node(self, x: Tensor, axis: int) -> Quantize:
        stored = x.axes[x.axis(axis)] if self.scale.size > 1 else 1
        return Quantize(self.scale, self.zero, self.dtype or "uint8", stored)


def _with_constant(op: Operator, kind: str, x: Tensor, values: Array) -> Tensor:
    constant = op.graph.constant(op.name, values.astype(np.float32))
    return op.graph.apply(f"{op.name}/{kind}", Binary(kind), x, constant)


def quantised(op: Operator, x: Tensor, given: Parameters, axis: int = 1) -> Tensor:
    """The integers. Those that only `dequantised` reads are pruned."""
    rounding = given.node(x, axis)
    scale, zero = given.placed(x.stored, rounding.axis)
    steps = _with_constant(op, "divide", op.graph.apply(op.name, rounding, x), scale)
    return as_integers(op, _with_constant(op, "add", steps, zero), rounding.dtype)


def as_integers(op: Operator, x: Tensor, dtype: str) -> Tensor:
    return replace(op.graph.apply(f"{op.name}/integers", Quantize(1, 0, dtype), x), whole=dtype)


def _rounded_source(graph: Graph, integers: Tensor) -> tuple[Tensor, Quantize] | None:
    """What `quantised` made these from."""
    x = integers
    for step in (Quantize, Binary("add"), Binary("divide")):
        made = graph.op_of(x)
        if step not in (made, type(made)):
            return None
        x = graph.sources(x)[0]
    made = graph.op_of(x)
    return (x, made) if integers.whole and isinstance(made, Quantize) else None


def _same(a: Quantize, b: Quantize) -> bool:
    grids = np.array_equal(a.scale, b.scale) and np.array_equal(a.zero_point, b.zero_point)
    return grids and (a.dtype, a.axis) == (b.dtype, b.axis)


def dequantised(op: Operator, index: int, axis: int = 1) -> Value:
    """The input at `index`, by the scale and zero point that follow it."""
    x, given = op.operand(index), Parameters.at(op, index + 1)
    if not isinstance(x, Tensor):
        return Quantised(x, *given.placed(x.shape, axis))
    given = given._replace(dtype=given.dtype or x.whole or None)
    on_grid = given.dtype in INTEGER_DTYPES and given.scale.min() > 0
    source = _rounded_source(op.graph, x)
    if on_grid and source and _same(given.node(x, axis), source[1]):
        return source[0]
    scale, zero = given.placed(x.stored, x.axes[x.axis(axis)] if given.scale.size > 1 else 0)
    y = _with_constant(op, "multiply", _with_constant(op, "subtract", x, zero), scale)
    return op.graph.apply(op.name, given.node(x, axis), y) if on_grid else y


def _quantize_linear(op: Operator) -> Value:
    code = op.attributes.get("output_dtype")
    given = Parameters.at(op, 1, helper.tensor_dtype_to_np_dtype(code).name if code else "uint8")
    if given.dtype not in INTEGER_DTYPES:
        raise Unsupported(f"to {given.dtype}")
    return quantised(op, op.tensor(), given, op.attributes.get("axis", 1))


def _fake_quantize(op: Operator) -> Value:
    """NNCF's own node. It rounds to evenly spaced levels between two limits, one of them zero."""
    x, levels = op.operand(0), op.attributes["levels"]
    low, high, *results = np.broadcast_arrays(*(op.constant(at, "limits") for at in range(1, 5)))
    scale = (high.astype(float) - low) / max(levels - 1, 1)
    zero = np.rint(-low / scale) if scale.min() > 0 else np.array(np.nan)
    has_zero = np.allclose(zero * scale, -low, 1e-4, 0) and 0 <= zero.min() <= zero.max() < levels
    if not (has_zero and levels <= 256 and np.array_equal((low, high), results)):
        raise Unsupported("that is not a rounding to 8 bits")
    if not isinstance(x, Tensor):
        codes, middle = np.rint((x.clip(low, high) - low) / scale), levels // 2
        lifted = (it.reshape(*[1] * (x.ndim - it.ndim), *it.shape) for it in (scale, zero - middle))
        return Quantised(
            (codes - middle).astype(np.int8),
            next(lifted).astype(np.float32),
            next(lifted).astype(int),
        )
    if scale.size not in (1, *scale.shape) or (levels < 256 and scale.size > 1):
        raise Unsupported("with limits that vary so")
    if levels < 256:
        x = op.graph.apply(op.name, Activation("clip", low.item(), high.item()), x)
    given = Parameters(scale.astype(np.float32).ravel(), zero.astype(int).ravel(), "uint8")
    axis = int(np.argmax(scale.shape or [1])) - scale.ndim
    return op.graph.apply(op.name, given.node(x, axis), x)


def on_codes(op: Operator, rule: Rule) -> Tensor:
    """One of ON_CODES."""
    y = rule(op)
    assert isinstance(y, Tensor)
    if op.kind == "Resize" and op.attributes.get("mode", "nearest") != "nearest":
        return op.graph.apply(op.name, Activation("round"), y)
    return y


class _Operators:
    """The QOperator forms, by the standard rules."""

    def __init__(self, standard: Mapping[str, Rule]) -> None:
        self._standard = standard

    def _real(self, op: Operator, kind: str, *inputs: Value | None, **attributes: Any) -> Tensor:
        if kind not in self._standard:
            raise Unsupported("")
        inner = replace(op, kind=kind, inputs=inputs, attributes=op.attributes | attributes)
        result = self._standard[kind](inner)
        assert isinstance(result, Tensor)
        return result

    def _result(self, op: Operator, y: Tensor, index: int, like: int) -> Tensor:
        """Quantised by the parameters at `index`, by default to the type of those at `like`."""
        return quantised(op, y, Parameters.at(op, index, Parameters.at(op, like).dtype))

    def _bias(self, op: Operator, index: int, gain: float = 1.0) -> Array | None:
        if op.given(index) is None:
            return None
        unit = np.float32(gain) * Parameters.at(op, 1).scale * Parameters.at(op, 4).scale
        return np.asarray(op.constant(index, "bias") * unit.astype(float), np.float32)

    def conv(self, op: Operator) -> Value:
        y = self._real(op, "Conv", dequantised(op, 0), dequantised(op, 3, 0), self._bias(op, 8))
        return self._result(op, y, 6, 1)

    def gemm(self, op: Operator) -> Value:
        weights = dequantised(op, 3, 0 if op.attributes.get("transB") else 1)
        bias = self._bias(op, 6, op.attributes.get("alpha", 1.0))
        y = self._real(op, "Gemm", dequantised(op, 0), weights, bias)
        return y if op.given(7) is None else self._result(op, y, 7, 1)

    def binary(self, kind: str, op: Operator) -> Value:
        y = self._real(op, kind, dequantised(op, 0, -2), dequantised(op, 3, -1))
        return self._result(op, y, 6, 1)

    def unary(self, kind: str, op: Operator) -> Value:
        x, last = dequantised(op, 0), op.attributes.get("channels_last")
        if not isinstance(x, Tensor):
            raise Unsupported("of constants")
        if last:
            x = x.transposed((0, -1, *range(1, x.rank - 1)))
        y = self._real(replace(op, opset=op.attributes.get("opset", op.opset)), kind, x)
        return self._result(op, y.transposed((0, *range(2, y.rank), 1)) if last else y, 3, 1)

    def concat(self, op: Operator) -> Value:
        if len(op.inputs) < 5 or len(op.inputs) % 3 != 2:
            raise invalid("the number of inputs", len(op.inputs), "two, and three for each tensor")
        parts = (dequantised(op, index) for index in range(2, len(op.inputs), 3))
        return self._result(op, self._real(op, "Concat", *parts), 0, 3)

    def where(self, op: Operator) -> Value:
        y = self._real(op, "Where", op.given(0), dequantised(op, 1), dequantised(op, 4))
        return self._result(op, y, 7, 2)


def rules(standard: Mapping[str, Rule]) -> dict[str, Rule]:
    forms = _Operators(standard)
    unary = "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"
    microsoft: dict[str, Rule] = {
        "QGemm": forms.gemm,
        "QLinearConcat": forms.concat,
        "QLinearWhere": forms.where,
        **{f"QLinear{kind}": partial(forms.binary, kind) for kind in ("Add", "Mul")},
        **{f"QLinear{kind}": partial(forms.unary, kind) for kind in unary},
    }
    return {
        "DequantizeLinear": lambda op: dequantised(op, 0, op.attributes.get("axis", 1)),
        "QLinearConv": forms.conv,
        "QLinearMatMul": partial(forms.binary, "MatMul"),
        "QuantizeLinear": _quantize_linear,
        "org.openvinotoolkit.FakeQuantize": _fake_quantize,
        **{_MICROSOFT + kind: rule for kind, rule in microsoft.items()},
    }
