"""What the native module exports for one instruction set: kernels, functions and figures."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from convserve.engine.cpu import _native
from convserve.engine.cpu.runtime.launch import Buffer, Launch, Word
from convserve.tracing.numbers import as_float, as_int, opaque

_BEST_FIRST = ("avx512", "avx2", "neon", "portable", "portable16")

Fields = Mapping[str, Any]
_Encoder = Callable[[Any, list[Word]], None]


class Library:
    def __init__(self, isa: str) -> None:
        self.isa = isa
        self.features: set[str] = set()  # that its kernels use and this processor has
        self._kernels: dict[str, _native.Kernel] = {}
        self._functions: dict[str | None, int] = {None: 0}
        self._figures: dict[str, list[int]] = {}
        self._encoders: dict[str, _Encoder] = {}

    def figures(self, name: str) -> list[int]:
        """As given to CONVSERVE_FIGURES; all of them in a row if the name is used again."""
        return self._figures[name]

    def table(self, name: str, width: int) -> list[tuple[int, ...]]:
        values = self.figures(name)
        return [tuple(values[at : at + width]) for at in range(0, len(values), width)]

    def launch(
        self,
        kernel: str,
        arguments: Fields,
        tasks: int,
        operations: int = 0,
        stage: str = "compute",
        detail: str = "",
    ) -> Launch:
        """`arguments` are the fields of the kernel's struct, by name.

        A struct is a mapping too, and an array may stop early. An enum or a function is its name,
        and a pointer a Buffer or None.
        """
        native = self._kernels[kernel]
        if kernel not in self._encoders:
            self._encoders[kernel] = self._encoder(native.fields())[0]
        words: list[Word] = []
        self._encoders[kernel](arguments, words)
        pointers = [at for at, it in enumerate(words) if type(it) is Buffer]
        workspace = _workspace(native, *words)
        return Launch(native, words, pointers, tasks, stage, operations, detail, *workspace)

    def _encoder(self, schema: Any) -> tuple[_Encoder, int]:
        """With the number of words that it writes."""
        if isinstance(schema, dict):
            parts = {name: self._encoder(field) for name, field in schema.items()}
            fields = {name: encode for name, (encode, _) in parts.items()}
            return _struct(fields), sum(size for _, size in parts.values())
        if isinstance(schema, list):
            encode, size = self._encoder(schema[0])
            return _array(encode, size, len(schema)), size * len(schema)
        names = {name.rstrip("_"): value for value, name in enumerate(schema.split(", "))}
        word: Callable[[Any], Word] = {
            "int": as_int,
            "real": as_float,
            "pointer": lambda buffer: buffer or 0,
            "function": self._functions.__getitem__,
        }.get(schema, names.__getitem__)
        return lambda value, words: words.append(word(value)), 1

    def _add(self, features: list[str], name: str, content: object) -> None:
        self.features.update(features)
        if isinstance(content, _native.Kernel):
            self._kernels[name] = content
        elif isinstance(content, list):
            self._figures.setdefault(name, []).extend(content)
        elif isinstance(content, int):
            self._functions[name] = content


@opaque
def _workspace(kernel: _native.Kernel, *words: Word) -> tuple[int, int]:
    return kernel.workspace(words)


def _struct(fields: Mapping[str, _Encoder]) -> _Encoder:
    def encode(given: Fields, words: list[Word]) -> None:
        if len(given) != len(fields):
            raise TypeError(f"the kernel takes {list(fields)}, not {list(given)}")
        for name, field in fields.items():
            field(given[name], words)

    return encode


def _array(item: _Encoder, size: int, length: int) -> _Encoder:
    def encode(given: Any, words: list[Word]) -> None:
        for value in given:
            item(value, words)
        words += [0] * (size * (length - len(given)))

    return encode


@cache
def libraries() -> dict[str, Library]:
    """Of the instruction sets that are built and that this processor runs, best first."""
    present, found = _native.processor_features(), {}
    for isa, needed, name, content in reversed(_native.exports()):
        features = [it for it in needed.split(",") if it]
        if all(map(present.get, features)):
            if isa not in found:
                found[isa] = Library(isa)
            found[isa]._add(features, name, content)
    return {isa: found[isa] for isa in _BEST_FIRST if isa in found}
