"""Turn callers' arguments into checked values."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from convserve.errors import InvalidArgument, ResourceExhausted, invalid, shown
from convserve.tracing.numbers import Traced, as_int

Shape = tuple[int, ...]
Pair = tuple[int, int]
Array = NDArray[Any]
FloatArray = NDArray[np.float32]

MAX_RANK = 6
MAX_INDEX = 2**31 - 1  # kernels index with 32 bits


def whole(field: str, value: object, least: int = -MAX_INDEX, most: int = MAX_INDEX) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral | Traced):
        raise invalid(field, value, "a whole number")
    if not least <= (number := as_int(value)) <= most:
        raise invalid(field, value, f"a whole number from {least} to {most}")
    return number


def listed(field: str, value: object, most: int = MAX_RANK) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Sequence) or len(value) > most:
        raise invalid(field, value, f"a list of at most {most} items")
    return tuple(value)


def both(value: object) -> object:
    """One number stands for height and width alike."""
    single = np.isscalar(value) or (isinstance(value, np.ndarray) and not value.ndim)
    return (np.asarray(value).item(),) * 2 if single else value


def wholes(field: str, value: object, least: int = -MAX_INDEX) -> tuple[int, ...]:
    return tuple(whole(field, item, least) for item in listed(field, value))


def one_or_more(field: str, value: object) -> tuple[int, ...]:
    """A lone whole number needs no list around it."""
    return wholes(field, (value,) if isinstance(value, Integral) else value)


def pair(field: str, value: object, least: int = 1) -> Pair:
    """One number for both axes, or (height, width)."""
    items = wholes(field, both(value), least)
    if len(items) != 2:
        raise invalid(field, value, "one number or (height, width)")
    return items[0], items[1]


def real(field: str, value: object, *, finite: bool = True) -> float:
    """The value as float32 holds it, which is how it is computed with, sent and stored."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise invalid(field, value, "a number")
    try:
        with np.errstate(over="ignore"):
            rounded = float(np.float32(float(value)))
    except OverflowError:
        rounded = math.nan
    if math.isnan(rounded) or (finite and math.isinf(rounded)):
        raise invalid(field, value, "a finite number" if finite else "a number")
    return rounded


def flag(field: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise invalid(field, value, "True or False")
    return bool(value)


def one_of(field: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(field, value, "one of " + ", ".join(choices))
    return value


def dtype_name(field: str, dtype: DTypeLike, choices: Collection[str]) -> str:
    try:
        return one_of(field, np.dtype(dtype).name, choices)
    except TypeError:
        raise invalid(field, dtype, "one of " + ", ".join(choices)) from None


def axis_of(axis: int, shape: Shape) -> int:
    """An axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise invalid("axis", axis, f"an axis of shape {list(shape)}")
    return axis % len(shape)


def indexable(name: str, shape: Shape) -> Shape:
    if math.prod(shape) > MAX_INDEX:
        raise ResourceExhausted(
            f"tensor {shown(name)} would be {list(shape)}, {math.prod(shape)} values; "
            f"the most that one tensor can hold is {MAX_INDEX}."
        )
    return shape


def numbers(field: str, value: ArrayLike, kinds: str = "fiu") -> Array:
    try:
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgument(f"{field} is not an array of numbers: {error}") from None
    if array.dtype.kind not in kinds:
        raise invalid(f"{field}.dtype", str(array.dtype), "real numbers")
    return array


def typed(field: str, value: ArrayLike, dtype: str) -> Array:
    """As `dtype`, which for integers and bools must change no value."""
    array = numbers(field, value, "fiub")
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.asarray(array, dtype)
    if result is not array and result.dtype.kind != "f" and (changed := result != array).any():
        raise invalid(
            f"a value of {field}", array[changed].flat[0].item(), f"one that fits {dtype}"
        )
    return result


def _is_immutable(array: Array) -> bool:
    """Whether it is all of a `bytes`, as the tensors of a file that has been read are."""
    owner: Any = array.base if isinstance(array.base, np.ndarray) else array
    whole = type(owner.base) is bytes and len(owner.base) == array.nbytes
    return whole and not owner.flags.writeable


def frozen(array: Array, dtype: type[np.generic]) -> Array:
    """A private copy, if that is what keeps the content from changing under its version."""
    if _is_immutable(array) and array.dtype == dtype and array.flags.c_contiguous:
        return array.view()
    with np.errstate(over="ignore"):
        copy = np.array(array, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy


def finite_floats(field: str, value: ArrayLike, shape: Shape | None = None) -> FloatArray:
    array = frozen(numbers(field, value), np.float32)
    if shape is not None and array.shape != shape:
        raise invalid(f"{field}.shape", array.shape, str(list(shape)))
    finite = np.isfinite(array)
    if not finite.all():
        where = np.unravel_index(finite.argmin(), array.shape)
        raise invalid(f"{field}{[int(i) for i in where]}", float(array[where]), "finite values")
    return array
