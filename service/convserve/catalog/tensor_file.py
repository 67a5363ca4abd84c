"""The safetensors format, read and written in place.

The library copies every tensor with the GIL held, which for a large layer stops all calls.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from convserve.checks import Array
from convserve.errors import DataLoss, shown

_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def write_tensors(file: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    # The widest type first, so that every tensor is aligned.
    ordered = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))
    header: dict[str, Any] = {"__metadata__": metadata}
    at = 0
    for name, array in ordered:
        span = [at, at := at + array.nbytes]
        header[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, array in ordered:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def read_metadata(file: BinaryIO) -> dict[str, str]:
    return _read_header(file)[0]


def read_tensors(file: BinaryIO, size: int) -> tuple[dict[str, Array], dict[str, str]]:
    """Of a file with `size` bytes. It is not mapped: one that `cp` overwrote would mean SIGBUS."""
    metadata, entries = _read_header(file)
    nbytes = max(size - file.tell(), 0)
    arrays, at = {}, 0
    try:
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            dtype, shape = _DTYPES[entry["dtype"]], entry["shape"]
            if not all(type(length) is int and length >= 0 for length in shape):
                raise ValueError(f"{name} has the shape {shape}")
            start, at = at, at + math.prod(shape) * dtype.itemsize
            if entry["data_offsets"] != [start, at]:
                raise ValueError(f"{name} is out of place")
            arrays[name] = np.ndarray(shape, dtype, file.read(min(at, nbytes) - start))
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise DataLoss(f"it is not a whole safetensors file: {shown(str(error))}.") from None
    if at != nbytes:
        raise DataLoss(f"it is not a whole safetensors file: its tensors should have {at} bytes.")
    return arrays, metadata


def _read_header(file: BinaryIO) -> tuple[dict[str, str], dict[str, Any]]:
    length = int.from_bytes(file.read(8), "little")
    try:
        text = file.read(length) if length <= _LONGEST_HEADER else b""
        entries = json.loads(text.decode() if len(text) == length else "")
        metadata = dict(entries.pop("__metadata__", None) or {})
        if all(isinstance(value, str) for value in metadata.values()):
            return metadata, entries
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise DataLoss("its header is not that of a safetensors file.")
