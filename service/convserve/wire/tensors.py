"""Arrays as Tensor messages, and back."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import payloads
from convserve.wire.enums import DTYPES
from convserve.wire.payloads import HEADER_BYTES, Buffer, Places

CALL_DTYPES = (*REAL_DTYPES, *EXACT_DTYPES)
DTYPE_NUMBERS = {np.dtype(name): DTYPES.number("dtype", name) for name in CALL_DTYPES}
PLACES: Places = {Tensor.DATA_FIELD_NUMBER: None}

_CALL_DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()} | {0: np.dtype("float32")}
ALIGNMENT = 16  # of the contents of a bytes object
_PADDINGS = [
    payloads.header(Tensor.PADDING_FIELD_NUMBER, count) + bytes(count) for count in range(ALIGNMENT)
]


def travels_as_it_is(value: object) -> TypeGuard[Array]:
    return type(value) is np.ndarray and value.dtype in DTYPE_NUMBERS and value.flags.c_contiguous


def sendable(field: str, value: ArrayLike) -> Array:
    """The array itself if it can travel as it lies; other number types become float32."""
    if travels_as_it_is(value):
        return value
    array = checks.numbers(field, value, "fiub")
    native = array.dtype.newbyteorder("=")
    if native in (np.uint32, np.uint64) and array.max(initial=0) < 2**63:  # they may be indices
        native = np.dtype(np.int64)
    with np.errstate(over="ignore"):
        return np.asarray(array, native if native in DTYPE_NUMBERS else np.float32, order="C")


def checked_dtype(
    field: str, dtype: DTypeLike, allowed: Sequence[str] = CALL_DTYPES
) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if (kind := np.dtype(dtype)) in DTYPE_NUMBERS and kind.name in allowed:
            return kind
    raise invalid(field, dtype, "one of " + ", ".join(allowed))


def call_dtype(field: str, number: int) -> np.dtype[Any]:
    if number not in _CALL_DTYPES:
        raise invalid(field, DTYPES.word(field, number), "one of " + ", ".join(CALL_DTYPES))
    return _CALL_DTYPES[number]


def checked_shape(field: str, lengths: Sequence[int]) -> Shape:
    shape = tuple(lengths[: checks.MAX_RANK + 1])
    if len(shape) > checks.MAX_RANK or (shape and min(shape) < 1):
        raise invalid(f"{field}.shape", shape, f"at most {checks.MAX_RANK} axes, none empty")
    return shape


def view(field: str, data: Buffer, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The bytes as an array of a checked shape, not copied. Python's integers cannot overflow."""
    if (size := math.prod(shape) * dtype.itemsize) != len(data):
        raise InvalidArgument(
            f"{field} has {len(data)} bytes; expected {size} for {dtype} of shape {list(shape)}."
        )
    array: Array = np.ndarray(shape, dtype, data)
    if dtype.kind == "b" and (largest := array.view(np.uint8).max()) > 1:
        raise invalid(f"a value of {field}", int(largest), "0 or 1 for bool")
    return array


def before_data(field: int, tensor: Tensor, nbytes: int, at: int) -> bytes:
    """A Tensor field that starts at offset `at` of a message, up to its data, which is aligned."""
    described = tensor.SerializeToString()
    if not tensor.HasField("shared"):
        described += _PADDINGS[-(at + 3 * HEADER_BYTES + len(described)) % ALIGNMENT]
        described += payloads.header(Tensor.DATA_FIELD_NUMBER, nbytes)
        return payloads.header(field, len(described) + nbytes) + described
    return payloads.header(field, len(described)) + described
