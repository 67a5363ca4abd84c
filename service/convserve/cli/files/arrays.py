"""Arrays in files: .npy, .npz and safetensors. Nothing is ever unpickled."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from convserve.checks import Array, Shape
from convserve.cli.files.access import handling
from convserve.errors import invalid, shown

SUFFIXES = (".npy", ".npz", ".safetensors")


class ArrayFile(Mapping[str, Array]):
    """Arrays by name; the one array of a .npy file has an empty name.

    An array is decoded when it is asked for, so one that cannot be does not spoil the others.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise invalid("the file", str(path), "a .npy, .npz or .safetensors file")
        self._path = path
        self._decoders: dict[str, Callable[[], Array]] = {}
        self.shapes: dict[str, Shape] = {}
        with handling("read", path, safetensors.SafetensorError):
            self._index()

    def _index(self) -> None:
        with self._path.open("rb") as file:
            start = file.read(24)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
        if self._path.suffix.lower() == ".safetensors":
            content = self._path.read_bytes()
            for name, tensor in safetensors.deserialize(content):  # type: ignore[no-untyped-call]
                self._add(name, tuple(tensor["shape"]), partial(_decoded, name, tensor))
        elif start.startswith(np.lib.format.MAGIC_PREFIX):
            array = np.load(self._path, allow_pickle=False)
            self._add("", array.shape, lambda: array)
        elif start.startswith(b"PK"):
            with zipfile.ZipFile(self._path) as archive:
                for member in archive.namelist():
                    decode = partial(_member, self._path, member)
                    self._add(member.removesuffix(".npy"), _shape(archive, member), decode)
        else:
            raise ValueError("it is not a file that numpy.save or numpy.savez wrote")

    def _add(self, name: str, shape: Shape, decode: Callable[[], Array]) -> None:
        self.shapes[name], self._decoders[name] = shape, decode

    def __getitem__(self, name: str) -> Array:
        """A mask's True and False come as 1 and 0."""
        with handling("read", self._path):
            array = self._decoders[name]()
        return array.astype(np.uint8) if array.dtype == np.bool_ else array

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def _shape(archive: zipfile.ZipFile, member: str) -> Shape:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return tuple(np.lib.format.read_array_header_1_0(file)[0])
        return tuple(np.lib.format.read_array_header_2_0(file)[0])


def _member(path: Path, member: str) -> Array:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return np.asarray(np.lib.format.read_array(file, allow_pickle=False))


def _decoded(name: str, tensor: Mapping[str, Any]) -> Array:
    """safetensors' own NumPy reader fails on a file with any bfloat16 in it."""
    kind, data, shape = tensor["dtype"], tensor["data"], tensor["shape"]
    if kind == "BF16":
        data, kind = np.frombuffer(data, "<u2").astype("<u4") << 16, "F32"
    if kind == "BOOL":
        return np.frombuffer(data, np.bool_).reshape(shape)
    if kind[1:] not in ("8", "16", "32", "64"):
        raise ValueError(f"{shown(name)} holds {kind} numbers; save it as float16 or float32")
    return np.frombuffer(data, f"<{kind[0].lower()}{int(kind[1:]) // 8}").reshape(shape)


def read_array(path: Path) -> Array:
    arrays = ArrayFile(path)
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
