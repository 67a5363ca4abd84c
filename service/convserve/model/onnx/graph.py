"""The pipeline under construction."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.errors import invalid
from convserve.model.onnx import shapes
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import Inferred, Lengths
from convserve.model.pipeline import MAX_NAME, Input, Node, Pipeline
from convserve.ops import sizes
from convserve.ops.base import Op
from convserve.ops.constant import Constant
from convserve.ops.rearrange import Reshape, Transpose
from convserve.ops.sizes import Extent, Size

_MOST_EVALUATED = 2**26  # values that `value_of` may make in all


class Padded(NamedTuple):
    """How a tensor was padded, so that a layer that reads it can do the padding itself."""

    source: "Tensor"
    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: str  # a Conv2d's padding mode
    value: float


@dataclass(frozen=True)
class Tensor:
    """An ONNX tensor, as a view of a node's result.

    Its axis i is the result's axis `axes[i]`, and the result's other axes have length 1. So a
    transposition costs nothing until an op needs the order, and 1-D and fully connected layers
    run on four axes without a reshape between them.
    """

    node: str
    stored: Lengths  # the result's shape
    axes: tuple[int, ...]
    dtype: str = "float32"  # the result's type
    whole: str = ""  # the integer type that ONNX sees, if the result holds it as real numbers
    padded: Padded | None = None

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> Lengths:
        return tuple(self.stored[axis] for axis in self.axes)

    def axis(self, axis: int) -> int:
        """An ONNX axis, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise invalid("axis", axis, f"an axis of shape {shapes.described(self.shape)}")
        return axis % self.rank

    def viewed(self, axes: Iterable[int]) -> "Tensor":
        return Tensor(self.node, self.stored, tuple(axes), self.dtype)

    def transposed(self, order: Iterable[int]) -> "Tensor":
        return self.viewed(self.axes[axis] for axis in order)


class Graph:
    def __init__(self, input_names: Sequence[str]) -> None:
        self.nodes: dict[str, Node] = {}
        self.shared: set[str] = set()  # results with several readers, which must stay as they are
        self.hosted: set[str] = set()  # results that follow a length which the data decides
        self._inputs: list[Input] = []
        self._fixed: dict[str, Array | None] = {}  # results that no call changes, once worked out
        self._results: dict[str, Tensor] = {}
        self._made: dict[tuple[Op, str], Tensor] = {}
        self._uses = Counter(input_names)
        self._spare_values = _MOST_EVALUATED

    def _register(self, name: str, inferred: Inferred, dtype: str) -> Tensor:
        stored = tuple(
            n if isinstance(n, int | Extent) else Extent(name, axis)
            for axis, n in enumerate(inferred)
        )
        if any(isinstance(n, int) and n < 1 for n in stored):
            raise Unsupported(f"with an empty result, {shapes.described(stored)}")
        self._results[name] = Tensor(name, stored, tuple(range(len(stored))), dtype)
        return self._results[name]

    def _fresh(self, wanted: str) -> str:
        name = stem = "".join(it if it.isprintable() else "?" for it in wanted[16 - MAX_NAME :])
        while self._uses[name]:
            self._uses[stem] += 1
            name = f"{stem}.{self._uses[stem]}"
        self._uses[name] += 1
        return name

    def input(self, declared: Input) -> Tensor:
        self._inputs.append(declared)
        return self._register(declared.name, declared.shape or (), declared.dtype or "float32")

    def add(self, name: str, op: Op, *inputs: Tensor, shape: Inferred | None = None) -> Tensor:
        """The op works on its inputs as they are stored, whatever their views."""
        inferred = shapes.infer(op, *(it.stored for it in inputs)) if shape is None else shape
        name = self._fresh(name)
        node = self.nodes[name] = Node(name, op, [item.node for item in inputs])
        if op.varies or not self.hosted.isdisjoint(node.needs):
            self.hosted.add(name)
        if all(source in self._fixed for source in node.needs):
            self._fixed[name] = None
        return self._register(name, inferred, op.output_type(*(item.dtype for item in inputs)))

    def apply(self, name: str, op: Op, x: Tensor, *others: Tensor) -> Tensor:
        """Adds an op that leaves every axis in its place."""
        return self.add(name, op, x, *others).viewed(x.axes)

    def constant(self, name: str, value: Array, dtype: str = "float32") -> Tensor:
        """A mask's infinities are allowed, and a NaN is not."""
        if not value.size:
            raise Unsupported(f"with an empty result, {list(value.shape)}")
        plain = dtype == "float32" and (not np.isinf(value).any() or np.isnan(value).any())
        return self.add(f"{name}/constant", Constant(value, None if plain else dtype))

    def varies(self, *given: Tensor | Size) -> bool:
        """Whether any of these follows a length that the data decides, which may be 0."""
        names = (it.node if isinstance(it, Tensor) else sizes.measured(it) for it in given)
        return any(not self.hosted.isdisjoint([it] if isinstance(it, str) else it) for it in names)

    def value_of(self, x: Tensor) -> Array | None:
        """As ONNX sees it, if it is made of constants alone and is not huge."""
        waiting = [x.node] if x.node in self._fixed else []
        while waiting:
            node = self.nodes[waiting[-1]]
            values = {name: it for name in node.needs if (it := self._fixed[name]) is not None}
            if missing := [name for name in node.needs if name not in values]:
                waiting += missing
            elif self._fixed[waiting.pop()] is None:
                op = sizes.resolve(node.op, {name: it.shape for name, it in values.items()})
                inputs = [values[name] for name in node.inputs]
                self._spare_values -= math.prod(
                    op.output_shape(*(it.shape for it in inputs))
                ) * bool(inputs)
                if self._spare_values < 0:
                    return None
                self._fixed[node.name] = np.asarray(
                    op.reference(*inputs), self._results[node.name].dtype
                )
        if (stored := self._fixed.get(x.node)) is None:
            return None
        front = np.moveaxis(stored, x.axes, range(x.rank))
        return front.reshape(front.shape[: x.rank]).astype(x.whole or x.dtype, copy=False)

    def op_of(self, x: Tensor) -> Op | None:
        return self.nodes[x.node].op if x.node in self.nodes else None

    def sources(self, x: Tensor) -> list[Tensor]:
        """What the node behind `x` reads, seen as `x` is."""
        return [self._results[name].viewed(x.axes) for name in self.nodes[x.node].inputs]

    def rewrite(self, x: Tensor, op: Op) -> None:
        """Changes what an unshared node computes, but not its shape."""
        self.nodes[x.node] = Node(x.node, op, self.nodes[x.node].inputs)
        if x.node in self._fixed:
            self._fixed[x.node] = None

    def _once(self, op: Op, x: Tensor) -> Tensor:
        if (op, x.node) not in self._made:
            self._made[op, x.node] = self.add(f"{x.node}/{op.tag}", op, x)
        return self._made[op, x.node]

    def _in_order(self, x: Tensor, places: Sequence[int]) -> Tensor:
        """Stored so that its axes come in the order of `places`; those of length 1 may not."""
        moving = [axis for axis in range(x.rank) if x.shape[axis] != 1]
        wanted = [x.axes[axis] for axis in sorted(moving, key=places.__getitem__)]
        if wanted == sorted(wanted):
            return x
        order = [x.axes[axis] for axis in sorted(range(x.rank), key=places.__getitem__)]
        order += [axis for axis in range(len(x.stored)) if axis not in order]
        return self._once(Transpose(tuple(order)), x).viewed(map(order.index, x.axes))

    def _reshaped(self, x: Tensor, lengths: Sequence[Size]) -> Tensor:
        if isinstance(self.op_of(x), Reshape) and tuple(lengths) != x.stored:
            source = self._results[self.nodes[x.node].inputs[0]]
            if x.node in self.shared:
                self.shared.add(source.node)
            x = source
        if tuple(shapes.reshaped(x.stored, lengths)) == x.stored:
            return self._results[x.node]
        return self._once(Reshape(tuple(lengths)), x)

    def arrange(self, x: Tensor, axes: Sequence[int], rank: int) -> Tensor:
        """The same tensor, stored with `rank` axes of which `axes` are its own."""
        lengths: list[Size] = [1] * rank
        for axis, length in zip(axes, x.shape, strict=True):
            lengths[axis] = length
        return self._reshaped(self._in_order(x, axes), lengths).viewed(axes)

    def plain(self, x: Tensor) -> Tensor:
        """Stored as ONNX sees it."""
        return self.arrange(x, range(x.rank), x.rank)

    def reshape(self, x: Tensor, lengths: Sequence[Size]) -> Tensor:
        """`lengths` may hold a -1, but no 0."""
        return self._reshaped(self._in_order(x, range(x.rank)), lengths)

    def pipeline(self, outputs: Mapping[str, Tensor]) -> Pipeline:
        """Without the nodes that folding has left unread."""
        results = {name: self.plain(tensor).node for name, tensor in outputs.items()}
        needed = set(results.values())
        for node in reversed(self.nodes.values()):
            if node.name in needed:
                needed.update(node.needs)
        return Pipeline(self._inputs, [n for n in self.nodes.values() if n.name in needed], results)
