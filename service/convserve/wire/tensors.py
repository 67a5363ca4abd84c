"""Arrays as Tensor messages, and back."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve.errors import InvalidArgument, invalid
from convserve.model import checks
from convserve.model.checks import Array, Shape
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import payloads
from convserve.wire.enums import DTYPES
from convserve.wire.payloads import HEADER_BYTES, Buffer, Places

CALL_DTYPES = ("float32", "float16", "uint8", "uint16")
DTYPE_NUMBERS = {np.dtype(name): DTYPES.number("dtype", name) for name in CALL_DTYPES}
PLACES: Places = {Tensor.DATA_FIELD_NUMBER: None}

_CALL_DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()} | {0: np.dtype("float32")}
_ALIGNMENT = 16  # of the contents of a bytes object
_PADDINGS = [
    payloads.header(Tensor.PADDING_FIELD_NUMBER, count) + bytes(count)
    for count in range(_ALIGNMENT)
]


def sendable(field: str, value: ArrayLike) -> Array:
    """The array itself if it can travel as it lies; other number types become float32."""
    if type(value) is np.ndarray and value.dtype in DTYPE_NUMBERS and value.flags.c_contiguous:
        return value
    array = checks.numbers(field, value)
    native = array.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        return np.asarray(array, native if native in DTYPE_NUMBERS else np.float32, order="C")


def checked_dtype(field: str, dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if (kind := np.dtype(dtype)) in DTYPE_NUMBERS:
            return kind
    raise invalid(field, dtype, "one of " + ", ".join(CALL_DTYPES))


def call_dtype(field: str, number: int) -> np.dtype[Any]:
    if number not in _CALL_DTYPES:
        raise invalid(field, DTYPES.word(field, number), "one of " + ", ".join(CALL_DTYPES))
    return _CALL_DTYPES[number]


def checked_shape(field: str, lengths: Sequence[int]) -> Shape:
    shape = tuple(lengths[: checks.MAX_RANK + 1])
    if len(shape) > checks.MAX_RANK or (shape and min(shape) < 1):
        raise invalid(f"{field}.shape", shape, f"at most {checks.MAX_RANK} axes, none empty")
    return shape


def view(field: str, data: Buffer, lengths: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """The bytes as an array, not copied. Python's integers cannot overflow in the check."""
    shape = checked_shape(field, lengths)
    if (size := math.prod(shape) * dtype.itemsize) != len(data):
        raise InvalidArgument(
            f"{field} has {len(data)} bytes; expected {size} for {dtype} of shape {list(shape)}."
        )
    return np.ndarray(shape, dtype, data)


def append_tensors(
    head: bytes, tensors: Iterable[tuple[int, Tensor, Array | None]], start: int = 0
) -> tuple[list[Any], int]:
    """A message's pieces and their length: `head`, then (field number, tensor, its data) each.

    The data is aligned for a message that begins `start` bytes into the one that is sent.
    """
    pieces: list[Any] = [head]
    at = start + len(head)
    for field, tensor, array in tensors:
        described = tensor.SerializeToString()
        if array is not None:
            padding = _PADDINGS[-(at + 3 * HEADER_BYTES + len(described)) % _ALIGNMENT]
            described += padding + payloads.header(Tensor.DATA_FIELD_NUMBER, array.nbytes)
        length = len(described) + (0 if array is None else array.nbytes)
        pieces += payloads.header(field, length), described, b"" if array is None else array
        at += HEADER_BYTES + length
    if at > payloads.MAX_MESSAGE_BYTES:
        raise payloads.too_large(at)
    return pieces, at - start
