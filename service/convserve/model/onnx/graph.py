"""The pipeline under construction."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convserve.checks import Array
from convserve.errors import invalid
from convserve.model.onnx import shapes
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import Inferred, Lengths
from convserve.model.pipeline import MAX_NAME, Input, Node, Pipeline
from convserve.ops.base import Op
from convserve.ops.constant import Constant
from convserve.ops.rearrange import Reshape, Transpose
from convserve.ops.sizes import Extent, Size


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
    whole: bool = False  # whether ONNX sees integers in it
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
        return Tensor(self.node, self.stored, tuple(axes))

    def transposed(self, order: Iterable[int]) -> "Tensor":
        return self.viewed(self.axes[axis] for axis in order)


class Graph:
    def __init__(self, input_names: Sequence[str]) -> None:
        self.nodes: dict[str, Node] = {}
        self.shared: set[str] = set()  # results with several readers, which must stay as they are
        self._inputs: list[Input] = []
        self._results: dict[str, Tensor] = {}
        self._made: dict[tuple[Op, str], Tensor] = {}
        self._uses = Counter(input_names)

    def _register(self, name: str, inferred: Inferred) -> Tensor:
        stored = tuple(
            n if isinstance(n, int | Extent) else Extent(name, axis)
            for axis, n in enumerate(inferred)
        )
        if any(isinstance(n, int) and n < 1 for n in stored):
            raise Unsupported(f"with an empty result, {shapes.described(stored)}")
        self._results[name] = Tensor(name, stored, tuple(range(len(stored))))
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
        return self._register(declared.name, declared.shape or ())

    def add(self, name: str, op: Op, *inputs: Tensor, shape: Inferred | None = None) -> Tensor:
        """The op works on its inputs as they are stored, whatever their views."""
        inferred = shapes.infer(op, *(it.stored for it in inputs)) if shape is None else shape
        name = self._fresh(name)
        self.nodes[name] = Node(name, op, [item.node for item in inputs])
        return self._register(name, inferred)

    def apply(self, name: str, op: Op, x: Tensor, *others: Tensor) -> Tensor:
        """Adds an op that leaves every axis in its place."""
        return self.add(name, op, x, *others).viewed(x.axes)

    def constant(self, name: str, value: Array) -> Tensor:
        return self.add(f"{name}/constant", Constant(value))

    def op_of(self, x: Tensor) -> Op | None:
        return self.nodes[x.node].op if x.node in self.nodes else None

    def sources(self, x: Tensor) -> list[Tensor]:
        """What the node behind `x` reads, seen as `x` is."""
        return [self._results[name].viewed(x.axes) for name in self.nodes[x.node].inputs]

    def rewrite(self, x: Tensor, op: Op) -> None:
        """Changes what an unshared node computes, but not its shape."""
        self.nodes[x.node] = Node(x.node, op, self.nodes[x.node].inputs)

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

    def _reshaped(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        if isinstance(self.op_of(x), Reshape) and tuple(sizes) != x.stored:
            source = self._results[self.nodes[x.node].inputs[0]]
            if x.node in self.shared:
                self.shared.add(source.node)
            x = source
        if tuple(shapes.reshaped(x.stored, sizes)) == x.stored:
            return self._results[x.node]
        return self._once(Reshape(tuple(sizes)), x)

    def arrange(self, x: Tensor, axes: Sequence[int], rank: int) -> Tensor:
        """The same tensor, stored with `rank` axes of which `axes` are its own."""
        sizes: list[Size] = [1] * rank
        for axis, length in zip(axes, x.shape, strict=True):
            sizes[axis] = length
        return self._reshaped(self._in_order(x, axes), sizes).viewed(axes)

    def plain(self, x: Tensor) -> Tensor:
        """Stored as ONNX sees it."""
        return self.arrange(x, range(x.rank), x.rank)

    def reshape(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        """`sizes` may hold a -1, but no 0."""
        return self._reshaped(self._in_order(x, range(x.rank)), sizes)

    def pipeline(self, outputs: Mapping[str, Tensor]) -> Pipeline:
        """Without the nodes that folding has left unread."""
        results = {name: self.plain(tensor).node for name, tensor in outputs.items()}
        needed = set(results.values())
        for node in reversed(self.nodes.values()):
            if node.name in needed:
                needed.update(node.needs)
        return Pipeline(self._inputs, [n for n in self.nodes.values() if n.name in needed], results)
