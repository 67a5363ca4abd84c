"""One ONNX node as an import rule sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid
from convserve.model.onnx import symbols
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.constant import Sizes
from convserve.ops.elementwise import Binary, Cast
from convserve.ops.sizes import Size


@dataclass(frozen=True)
class Quantised:
    """Integers behind a DequantizeLinear. `scale` and `zero` broadcast against them."""

    integers: Array
    scale: Array
    zero: Array

    def floats(self) -> Array:
        centred = (self.integers.astype(np.int64) - self.zero).astype(np.float32)
        return np.asarray(centred * self.scale)


@dataclass(frozen=True)
class Pieces:
    """The sequence that a SplitToSequence makes."""

    tensors: Sequence[Tensor]


# An array is a constant, or holds sizes that a call will give.
Value = Tensor | Array | Quantised | Pieces


@dataclass(frozen=True)
class Operator:
    graph: Graph
    name: str
    kind: str
    opset: int
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    output_count: int

    def given(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def value(self, index: int) -> Tensor | Array:
        value = self.given(index)
        if value is None:
            raise InvalidArgument(f"input {index} is missing.")
        if isinstance(value, Pieces):
            raise Unsupported("of a sequence")
        return value.floats() if isinstance(value, Quantised) else value

    def operand(self, index: int) -> Tensor | Array:
        value = self.value(index)
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self._measured(value)
        return value

    def _measured(self, lengths: Array) -> Tensor:
        """Sizes that a call will give, as a tensor to compute with."""
        if lengths.size > checks.MAX_RANK:
            raise Unsupported("of so many sizes that only a call gives")
        graph, ratios = self.graph, [symbols.as_ratio(it) for it in lengths.flat]
        tops = graph.add(self.name, Sizes(tuple(it.top for it in ratios)), shape=[lengths.size])
        if not all(isinstance(it, Size) for it in lengths.flat):
            bottoms = graph.constant(self.name, np.array([it.bottom for it in ratios]))
            tops = graph.add(
                self.name, Binary("divide"), graph.add(self.name, Cast("float32"), tops), bottoms
            )
        return graph.reshape(tops, lengths.shape)

    def tensor(self, index: int = 0) -> Tensor:
        value = self.operand(index)
        return value if isinstance(value, Tensor) else self.graph.constant(self.name, value)

    def array(self, index: int, role: str = "input") -> Array:
        """A constant, or sizes."""
        value = self.value(index)
        known = self.graph.value_of(value) if isinstance(value, Tensor) else value
        if known is None:
            raise Unsupported(f"with computed {role}")
        return known

    def is_constant(self, index: int) -> bool:
        value = self.value(index)
        return (
            self.graph.value_of(value) is not None
            if isinstance(value, Tensor)
            else value.dtype != object
        )

    def arrays(self) -> list[Array]:
        return [self.array(index) for index in range(len(self.inputs))]

    def constant(self, index: int, role: str = "input") -> Array:
        array = self.array(index, role)
        if array.dtype == object:
            raise Unsupported(f"with computed {role}")
        return array

    def setting(self, index: int, name: str) -> list[Any]:
        """What older opsets give as an attribute, and newer ones as an input. Empty if neither."""
        if self.given(index) is None:
            return list(np.ravel(self.attributes.get(name, [])).tolist())
        return list(self.array(index, name).ravel().tolist())

    def sizes(self, index: int, name: str) -> list[Size]:
        """ONNX writes "to the end" as the largest int64, which comes back as the largest index."""
        items = self.setting(index, name)
        if not all(isinstance(item, Size) for item in items):
            raise invalid(name, items, "whole numbers")
        most = checks.MAX_INDEX
        return [max(-most, min(n, most)) if isinstance(n, int) else n for n in items]

    def numbers(self, index: int, name: str) -> list[Any]:
        items = self.setting(index, name)
        if not all(isinstance(item, int | float) for item in items):
            raise Unsupported(f"with computed {name}")
        return items

    def number(self, index: int, name: str, default: float) -> float:
        (number,) = self.numbers(index, name) or (default,)
        return float(number)


Rule = Callable[[Operator], Value | list[Value]]
