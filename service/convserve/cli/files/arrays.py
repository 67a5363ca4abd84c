"""Arrays in files: .npy, .npz and safetensors. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import safetensors

from convserve.checks import Array
from convserve.errors import Error, InvalidArgument, invalid, shown

SUFFIXES = (".npy", ".npz", ".safetensors")

_DAMAGE = (
    EOFError,
    MemoryError,
    OSError,
    SyntaxError,
    TokenError,
    ValueError,
    safetensors.SafetensorError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def handling(verb: str, path: Path, *more: type[Exception]) -> Iterator[None]:
    """Turns what goes wrong with a user's file into an error that names it."""
    expected: tuple[type[Exception], ...] = (*_DAMAGE, *more)
    try:
        yield
    except Error:
        raise
    except expected as error:
        why = getattr(error, "strerror", None) or f"{error!s:.300}".rstrip(".")
        raise InvalidArgument(f"cannot {verb} {shown(str(path))}: {why}.") from None


def read_arrays(path: Path) -> dict[str, Array]:
    """By name. The one array of a .npy file has an empty name."""
    if path.suffix.lower() not in SUFFIXES:
        raise invalid("the file", str(path), "a .npy, .npz or .safetensors file")
    with handling("read", path), path.open("rb") as file:
        start = file.read(24)
        file.seek(0)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
        if path.suffix.lower() == ".safetensors":
            tensors = safetensors.deserialize(file.read())  # type: ignore[no-untyped-call]
            return {name: _decoded(tensor) for name, tensor in tensors}
        if not start.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise ValueError("it is not a file that numpy.save or numpy.savez wrote")
        loaded = np.load(file, allow_pickle=False)
        named = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        return {name: np.asarray(array) for name, array in named.items()}


def _decoded(tensor: Mapping[str, Any]) -> Array:
    """safetensors' own NumPy reader fails on a file with any bfloat16 in it."""
    kind, data, shape = tensor["dtype"], tensor["data"], tensor["shape"]
    if kind == "BF16":
        data, kind = np.frombuffer(data, "<u2").astype("<u4") << 16, "F32"
    if kind == "BOOL":
        return np.frombuffer(data, np.bool_).reshape(shape)
    if not kind[1:].isdigit():
        raise ValueError(f"it holds {kind} numbers, which are not supported")
    return np.frombuffer(data, f"<{kind[0].lower()}{int(kind[1:]) // 8}").reshape(shape)


def read_array(path: Path) -> Array:
    arrays = read_arrays(path)
    if len(arrays) != 1:
        raise invalid(f"the list of arrays in {shown(str(path))}", list(arrays), "one array")
    return next(iter(arrays.values()))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """A .npz file, or the one array as .npy."""
    with handling("write", path), path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # Not numpy.savez, which takes a name such as "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
