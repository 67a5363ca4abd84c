"""A pipeline's arrays as Weights messages, whose bytes follow in chunks."""

import math
from collections.abc import Iterator

import numpy as np

from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid
from convserve.v1.pipeline_pb2 import Weights
from convserve.wire import tensors
from convserve.wire.enums import DTYPES
from convserve.wire.payloads import Buffer

_CHUNK_BYTES = 256 << 10  # the server takes each in between others' calls
_WEIGHT_DTYPES = ("float32", "float16", "int8", "int32", "int64", "bool")


def describe_weights(array: Array) -> Weights:
    return Weights(shape=array.shape, dtype=DTYPES.number("dtype", array.dtype.name))


class ChunkWriter:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self.nbytes = 0

    def place(self, array: Array) -> Weights:
        weights = describe_weights(array)
        weights.offset = self.nbytes
        self._arrays.append(array)
        self.nbytes += array.nbytes
        return weights

    def chunks(self) -> Iterator[bytes]:
        pending = bytearray()
        for array in self._arrays:
            rest = array.reshape(-1).view(np.uint8).data
            while len(rest):
                room = _CHUNK_BYTES - len(pending)
                pending += rest[:room]
                rest = rest[room:]
                if len(pending) == _CHUNK_BYTES:
                    yield bytes(pending)
                    pending.clear()
        if pending:
            yield bytes(pending)


class ChunkReader:
    """Ops copy their weights, so no byte may be handed out twice: that would multiply memory."""

    def __init__(self, chunks: Buffer) -> None:
        self._chunks = memoryview(chunks)
        self.unread = len(chunks)

    def read(self, field: str, weights: Weights) -> Array:
        name = DTYPES.word(f"{field}.dtype", weights.dtype, "float32")
        if name not in _WEIGHT_DTYPES:
            raise invalid(f"{field}.dtype", name, "one of " + ", ".join(_WEIGHT_DTYPES))
        dtype, content = np.dtype(name), weights.WhichOneof("content")
        if bool(weights.values) == bool(content) or (weights.values and name != "float32"):
            raise InvalidArgument(f"{field} needs exactly one of data, offset and float32 values.")
        shape = tensors.checked_shape(field, weights.shape)
        data: Buffer
        if content == "offset":
            data = self._take(field, weights.offset, math.prod(shape) * dtype.itemsize)
        else:
            data = weights.data if content else np.array(weights.values, dtype).tobytes()
        return tensors.view(field, data, shape, dtype)

    def _take(self, field: str, offset: int, size: int) -> Buffer:
        self.unread -= size
        if self.unread < 0 or offset + size > len(self._chunks):
            expected = f"room for {size} bytes of its own in the {len(self._chunks)} of the chunks"
            raise invalid(f"{field}.offset", offset, expected)
        return self._chunks[offset : offset + size]
