"""Arithmetic on lengths that are not known until a call.

A tensor of them is a NumPy array of objects. Its integers are Sizes; its floats are Ratios,
which stay exact, or plain numbers.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from convserve.checks import Array
from convserve.model.onnx.refusals import Unsupported
from convserve.ops import sizes
from convserve.ops.sizes import Arithmetic, Extent, Size


class Ratio:
    def __init__(self, top: Size, bottom: int = 1) -> None:
        self.top = top
        self.bottom = bottom  # positive


Scalar = Size | Ratio | float


def calculate(kind: str, left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return sizes.OPERATORS[kind](left, right)
    if (kind, right) in (("add", 0), ("subtract", 0), ("multiply", 1), ("divide", 1)):
        return left
    if (kind, left) in (("add", 0), ("multiply", 1)):
        return right
    return 0 if kind == "subtract" and left == right else Arithmetic(kind, left, right)


def product(lengths: Iterable[Size]) -> Size:
    one: Size = 1
    return reduce(lambda left, right: calculate("multiply", left, right), lengths, one)


def _least(size: Size) -> float:
    """A lower bound, given that no axis is empty."""
    if not isinstance(size, Arithmetic):
        return 1 if isinstance(size, Extent) else size
    left, right = _least(size.left), _least(size.right)
    match size.kind:
        case "add":
            return left + right
        case "subtract" if isinstance(size.right, int):
            return left - right
        case "multiply" if min(left, right) >= 0:
            return left * right
        case "divide" if left >= 0 and right > 0:
            return 0
        case "max":
            return max(left, right)
        case "min":
            return min(left, right)
    return -math.inf


def _truncated(top: Size, bottom: Size) -> Size:
    """ONNX divides integers towards zero, and a Size rounds down."""
    if _least(bottom) < 0:
        raise Unsupported("of a size by what may be negative")
    if _least(top) >= 0:
        return calculate("divide", top, bottom)
    above, below = (calculate("max", part, 0) for part in (top, calculate("subtract", 0, top)))
    return calculate("subtract", *(calculate("divide", part, bottom) for part in (above, below)))


def as_ratio(value: Scalar) -> Ratio:
    if not isinstance(value, float):
        return value if isinstance(value, Ratio) else Ratio(value)
    fraction = Fraction(value).limit_denominator(10_000)
    if np.float32(float(fraction)) != np.float32(value):
        raise Unsupported("of a size and a number that is not a simple fraction")
    return Ratio(fraction.numerator, fraction.denominator)


def combine(kind: str, left: Scalar, right: Scalar) -> Scalar:
    """`kind` is an Arithmetic's, with ONNX's meaning for the operands' type."""
    if isinstance(left, Size) and isinstance(right, Size):
        return _truncated(left, right) if kind == "divide" else calculate(kind, left, right)
    a, b = as_ratio(left), as_ratio(right)
    if kind == "divide":
        if not isinstance(b.top, int) or b.top < 1:
            raise Unsupported("of floats, by a size or a negative number")
        kind, b = "multiply", Ratio(b.bottom, b.top)
    if kind == "multiply":
        return Ratio(calculate(kind, a.top, b.top), a.bottom * b.bottom)
    tops = product((a.top, b.bottom)), product((b.top, a.bottom))
    return Ratio(calculate(kind, *tops), a.bottom * b.bottom)


def floor(value: Scalar) -> Ratio:
    ratio = as_ratio(value)
    return Ratio(calculate("divide", ratio.top, ratio.bottom))


def ceiling(value: Scalar) -> Ratio:
    ratio = as_ratio(value)
    return floor(Ratio(calculate("add", ratio.top, ratio.bottom - 1), ratio.bottom))


def as_whole(value: Scalar) -> Size:
    ratio = as_ratio(value)
    return ratio.top if ratio.bottom == 1 else _truncated(ratio.top, ratio.bottom)


def equal(left: Scalar, right: Scalar) -> bool:
    if isinstance(left, Size) and isinstance(right, Size):
        if left == right:
            return True
        if any(isinstance(a, int) and a < _least(b) for a, b in ((left, right), (right, left))):
            return False
        if isinstance(left, int) and isinstance(right, int):
            return False
    raise Unsupported("of a size that only a call gives")


def _settled(item: Any) -> Any:
    known = isinstance(item, Ratio) and isinstance(item.top, int)
    return item.top / item.bottom if known else item


def settle(value: Any) -> Array:
    """An array of plain numbers if all its items are known by now."""
    array = np.asarray(value)
    if array.dtype != object:
        return array
    items = [_settled(item) for item in array.flat]
    if not all(isinstance(item, int | float) for item in items):
        return np.array(items, object).reshape(array.shape)
    kinds = {type(item) for item in items}
    dtype = np.float32 if float in kinds else np.bool_ if bool in kinds else np.int64
    return np.array(items, dtype).reshape(array.shape)
