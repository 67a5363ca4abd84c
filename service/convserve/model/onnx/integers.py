"""Integers and bools in a model, and casts between types.

int32, int64 and bool are exact types of a pipeline. Narrower integers are held as real numbers,
as are wide ones that a model only moves and casts.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from convserve.checks import Array
from convserve.model.onnx import folding
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.elementwise import Activation, Binary, Cast
from convserve.ops.sizes import Size

NARROW = ("int8", "uint8", "int16", "uint16")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_EXACT = {"bool": "bool", "int32": "int32", **dict.fromkeys(("int64", "uint32", "uint64"), "int64")}


def onnx_type(value: Tensor | Array) -> str:
    """Every float is float32."""
    if isinstance(value, Tensor):
        return value.whole or value.dtype
    if value.dtype == object:
        return "int64" if all(isinstance(it, Size) for it in value.flat) else "float32"
    return value.dtype.name if value.dtype.kind in "biu" else "float32"


def pipeline_type(value: Tensor | Array) -> str:
    return _EXACT.get(onnx_type(value), "float32")


def as_type(op: Operator, value: Tensor | Array, dtype: str | None = None) -> Tensor:
    """As a tensor of that type of a pipeline, by default of its own."""
    dtype = dtype or pipeline_type(value)
    if not isinstance(value, Tensor):
        return op.graph.constant(op.name, value.astype(dtype), dtype)
    return value if value.dtype == dtype else op.graph.apply(op.name, Cast(dtype), value)


def exact(op: Operator, index: int = 0) -> Tensor:
    return as_type(op, op.operand(index))


def marked(results: Sequence[Value], like: Tensor | Array) -> list[Value]:
    """Results that hold values of `like` as real numbers get its integer type."""
    whole = onnx_type(like).removeprefix("float32")
    return [
        replace(it, whole=whole) if isinstance(it, Tensor) and it.dtype == "float32" else it
        for it in results
    ]


def _cast(op: Operator) -> Value:
    name, x = helper.tensor_dtype_to_np_dtype(op.attributes["to"]).name, op.tensor()
    if name == x.whole:  # PyTorch puts one after each QuantizeLinear
        return x
    if name in _FLOATS:
        return replace(as_type(op, x, "float32"), whole="")
    if name in _EXACT:
        return as_type(op, x, _EXACT[name])
    if name not in NARROW:
        raise Unsupported(f"to {name}")
    if onnx_type(x) == "float32":
        x = op.graph.apply(op.name, Activation("truncate"), x)
    elif not np.can_cast(onnx_type(x), name):
        least, x = np.iinfo(name).min, as_type(op, x, "int64")
        for kind, number in (
            ("subtract", least),
            ("modulo", 256 ** np.dtype(name).itemsize),
            ("add", least),
        ):
            operand = op.graph.constant(op.name, np.full([1] * len(x.stored), number), "int64")
            x = op.graph.apply(op.name, Binary(kind), x, operand)
    return replace(as_type(op, x, "float32"), whole=name)


def _cast_like(op: Operator) -> Value | list[Value]:
    like = np.dtype(onnx_type(op.value(1)))
    cast = replace(op, attributes={"to": helper.np_dtype_to_tensor_dtype(like)})
    return _cast(cast) if isinstance(op.value(0), Tensor) else folding.RULES["Cast"](cast)


RULES: dict[str, Rule] = {"Cast": _cast, "CastLike": _cast_like}
