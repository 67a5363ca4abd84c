"""Operators worked out during the import, since their inputs are constants or sizes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper

from convserve.checks import Array
from convserve.errors import InvalidArgument, ResourceExhausted
from convserve.model.onnx import geometry, symbols
from convserve.model.onnx.operator import Operator, Quantised, Rule, Value
from convserve.model.onnx.reading import computable
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.sizes import Size

MAX_GROWTH = 2**24  # values that one operator may make beyond those it is given
_MAX_SIZES = 256


def _allow(op: Operator, shape: Sequence[Any]) -> None:
    """Refuses by arithmetic a small file that asks for a huge constant."""
    arrays = [item for item in op.inputs if isinstance(item, np.ndarray)]
    if not all(isinstance(n, int) for n in shape):
        raise Unsupported("with a computed shape")
    count = math.prod(shape)
    if count > _MAX_SIZES and any(array.dtype == object for array in arrays):
        raise Unsupported("of a size that only a call gives")
    if count > MAX_GROWTH and count > max((array.size for array in arrays), default=0):
        raise ResourceExhausted(
            f"it makes a constant of shape {list(shape)}; the most is {MAX_GROWTH} values."
        )


def _elementwise(on_numbers: Callable[..., Any], on_sizes: Callable[..., Any] | None) -> Rule:
    def rule(op: Operator) -> Value:
        arrays = op.arrays()
        _allow(op, np.broadcast_shapes(*(array.shape for array in arrays)))
        if all(array.dtype != object for array in arrays):
            return np.asarray(on_numbers(*arrays))
        if on_sizes is None:
            raise Unsupported("of a size that only a call gives")
        return symbols.settle(np.frompyfunc(on_sizes, len(arrays), 1)(*arrays))

    return rule


def _arithmetic(kind: str, on_numbers: Callable[[Any, Any], Any]) -> Rule:
    return _elementwise(
        lambda *arrays: reduce(on_numbers, arrays),
        lambda *items: reduce(partial(symbols.combine, kind), items),
    )


def _divide(left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _remainder(left: Any, right: Any) -> Any:
    quotient = symbols.calculate("divide", left, right)
    return symbols.calculate("subtract", left, symbols.product((quotient, right)))


def _mod(op: Operator) -> Value | list[Value]:
    if op.attributes.get("fmod"):
        return _elementwise(np.fmod, None)(op)
    return _elementwise(np.mod, _remainder)(op)


def _equal(op: Operator) -> Value | list[Value]:
    items = [
        item for array in op.arrays() if array.size <= _MAX_SIZES for item in array.ravel().tolist()
    ]
    if 0 in items and op.graph.varies(*(it for it in items if isinstance(it, Size))):
        raise Unsupported("of a size that only a call gives")
    return _elementwise(np.equal, symbols.equal)(op)


def _cast(op: Operator) -> Value:
    array, dtype = op.array(0), helper.tensor_dtype_to_np_dtype(op.attributes["to"])
    if dtype.name.startswith(
        ("float4", "float6_", "float8")
    ):  # NumPy rounds and saturates otherwise
        raise Unsupported(f"to {dtype.name}")
    if array.dtype != object:
        return computable(array.astype(dtype))
    if dtype.kind not in "if":
        raise Unsupported("of a size that only a call gives")
    convert = symbols.as_whole if dtype.kind == "i" else symbols.as_ratio
    return symbols.settle(np.frompyfunc(convert, 1, 1)(array))


def _reshape(op: Operator) -> Value:
    array = op.array(0)
    shape: Sequence[Any] = geometry.NEW_SHAPES[op.kind](op, array.shape)
    _allow(op, shape)
    return array.reshape(shape)


def _transpose(op: Operator) -> Value:
    array = op.array(0)
    return array.transpose(geometry.permutation(op, array.ndim))


def _concat(op: Operator) -> Value:
    arrays = op.arrays()
    _allow(op, [sum(array.size for array in arrays)])
    return np.concatenate(arrays, op.attributes["axis"])


def _cut(array: Array, start: Any, end: Any, axis: int, step: int = 1) -> Array:
    if not isinstance(start, int) or not isinstance(end, int):
        raise Unsupported("with computed bounds")
    kept = slice(max(start, -array.shape[axis]), end, step)
    return symbols.settle(array[(*[slice(None)] * axis, kept)])


def _slice(op: Operator) -> Value:
    array = op.array(0)
    for bounds in geometry.slices(op, array.ndim):
        array = _cut(array, *bounds)
    return array


def _split(op: Operator) -> list[Value]:
    array = op.array(0)
    (axis,) = geometry.axes_of([op.attributes.get("axis", 0)], array.ndim)
    each = -(-array.shape[axis] // op.output_count)
    equal = [(index * each, (index + 1) * each) for index in range(op.output_count)]
    pieces = geometry.pieces(op, array.shape[axis]) or equal
    return [_cut(array, start, end, axis) for start, end in pieces]


def _gather(op: Operator) -> Value:
    array, indices = op.array(0), op.constant(1, "indices")
    (axis,) = geometry.axes_of([op.attributes.get("axis", 0)], array.ndim)
    _allow(op, (*array.shape[:axis], *indices.shape, *array.shape[axis + 1 :]))
    return symbols.settle(np.take(array, indices, axis))


def _expand(op: Operator) -> Value:
    array = op.array(0)
    shape = np.broadcast_shapes(array.shape, tuple(op.numbers(1, "shape")))
    _allow(op, shape)
    return np.broadcast_to(array, shape)


def _tile(op: Operator) -> Value:
    array, repeats = op.array(0), op.numbers(1, "repeats")
    _allow(op, [n * count for n, count in zip(array.shape, repeats, strict=True)])
    return np.tile(array, repeats)


def fill_value(op: Operator) -> Array:
    return np.reshape(op.attributes.get("value", np.float32(0)), ())


def _constant_of_shape(op: Operator) -> Value:
    shape = op.numbers(0, "shape")
    _allow(op, shape)
    return np.broadcast_to(fill_value(op), shape)


def _range(op: Operator) -> Value:
    start, limit, step = (op.constant(index, "bounds").reshape(()) for index in range(3))
    count = max(0, math.ceil((limit.item() - start.item()) / step.item()))
    _allow(op, [count])
    return np.asarray(start + step * np.arange(count, dtype=start.dtype))


def _reduce_prod(op: Operator) -> Value:
    array = op.array(0)
    if array.ndim != 1 or array.size > _MAX_SIZES or op.attributes.get("noop_with_empty_axes"):
        raise Unsupported("of anything but a shape")
    total = reduce(partial(symbols.combine, "multiply"), [1, *array.tolist()])
    return symbols.settle(np.array([total] if op.attributes.get("keepdims", 1) else total, object))


def _quantisation(op: Operator) -> tuple[Array, Array, Array]:
    """The data, and its scale and zero point shaped to broadcast against it."""
    if op.attributes.get("block_size"):
        raise Unsupported("in blocks")
    data, scale = op.constant(0), op.constant(1, "scale")
    zero = np.zeros(scale.shape, np.uint8) if op.given(2) is None else op.constant(2, "zero point")
    shape = [1] * data.ndim
    if scale.size != 1:
        axis = op.attributes.get("axis", 1)
        if scale.shape != (data.shape[axis],):
            raise InvalidArgument(f"it has {scale.size} scales for {data.shape[axis]} channels.")
        shape[axis] = scale.size
    return data, scale.reshape(shape), zero.reshape(shape)


def _dequantise(op: Operator) -> Value:
    data, scale, zero = _quantisation(op)
    if data.dtype.kind == "f":
        return np.asarray(data * scale)
    return Quantised(data, scale, zero.astype(np.int64))


def _quantise(op: Operator) -> Value:
    data, scale, zero = _quantisation(op)
    eight_bits = zero.dtype in (np.int8, np.uint8) and not zero.dtype.metadata
    if op.attributes.get("output_dtype") or not eight_bits:
        raise Unsupported("to anything but 8-bit integers")
    limits = np.iinfo(zero.dtype)
    return np.asarray(np.clip(np.rint(data / scale) + zero, limits.min, limits.max), zero.dtype)


RULES: dict[str, Rule] = {
    **dict.fromkeys(geometry.NEW_SHAPES, _reshape),
    "Abs": _elementwise(np.abs, None),
    "Add": _arithmetic("add", np.add),
    "And": _elementwise(np.logical_and, None),
    "Cast": _cast,
    "Ceil": _elementwise(np.ceil, symbols.ceiling),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "DequantizeLinear": _dequantise,
    "Div": _arithmetic("divide", _divide),
    "Equal": _equal,
    "Expand": _expand,
    "Floor": _elementwise(np.floor, symbols.floor),
    "Gather": _gather,
    "Greater": _elementwise(np.greater, None),
    "Less": _elementwise(np.less, None),
    "Max": _arithmetic("max", np.maximum),
    "Min": _arithmetic("min", np.minimum),
    "Mod": _mod,
    "Mul": _arithmetic("multiply", np.multiply),
    "Neg": _elementwise(np.negative, partial(symbols.combine, "subtract", 0)),
    "Not": _elementwise(np.logical_not, None),
    "Or": _elementwise(np.logical_or, None),
    "Pow": _elementwise(lambda base, power: np.power(base, power).astype(base.dtype), None),
    "QuantizeLinear": _quantise,
    "Range": _range,
    "Reciprocal": _elementwise(np.reciprocal, None),
    "ReduceProd": _reduce_prod,
    "Slice": _slice,
    "Split": _split,
    "Sqrt": _elementwise(np.sqrt, None),
    "Sub": _arithmetic("subtract", np.subtract),
    "Tile": _tile,
    "Transpose": _transpose,
    "Where": _elementwise(np.where, lambda condition, yes, no: yes if condition else no),
}
