"""Directed acyclic graphs of ops. A single layer is a pipeline of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from convserve import checks
from convserve.checks import Pair, Shape
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ir.tensors import EXACT_DTYPES
from convserve.model.heads import Evidence, recognise
from convserve.model.metadata import Labels, checked_metadata, labels_in
from convserve.ops import sizes
from convserve.ops.base import Op
from convserve.ops.constant import Constant
from convserve.ops.conv import Conv2d
from convserve.ops.detect import Detect
from convserve.ops.filter import Filter
from convserve.ops.image import Image

MAX_NAME = 256
MAX_NODE_INPUTS = 256

_USUAL_SIDE = 640


def _checked_name(field: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise invalid(field, name, f"1 to {MAX_NAME} printable characters")
    return name


def _several(items: object) -> tuple[Any, ...]:
    """A lone item needs no list around it."""
    return tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else (items,)


@dataclass(frozen=True)
class Input:
    """A named input. `shape`, if given, is what calls must match; None is any length.

    Without `dtype` it takes real numbers, in any of the types that a call may send.
    """

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None  # int32, int64 or bool

    def __post_init__(self) -> None:
        _checked_name("input name", self.name)
        if self.dtype is not None:
            checks.one_of("dtype", self.dtype, EXACT_DTYPES)
        if self.shape is not None:
            lengths = checks.listed("shape", self.shape)
            checked = tuple(None if n is None else checks.whole("shape", n, 1) for n in lengths)
            object.__setattr__(self, "shape", checked)

    def check(self, shape: Shape) -> None:
        field = f"the shape of input {shown(self.name)}"
        if len(shape) > checks.MAX_RANK or min(shape, default=1) < 1:
            raise invalid(field, shape, f"at most {checks.MAX_RANK} axes, none empty")
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(n not in (None, given) for n, given in zip(self.shape, shape, strict=True))
        ):
            raise invalid(field, shape, str(list(self.shape)).replace("None", "any"))


@dataclass(frozen=True, init=False)
class Node:
    """An op applied to inputs or other nodes, by name. Its result has the node's name."""

    name: str
    op: Op
    inputs: tuple[str, ...]

    def __init__(self, name: str, op: Op, inputs: str | Sequence[str] = ()) -> None:
        field = f"node {shown(_checked_name('node name', name))}"
        if not isinstance(op, Op):
            raise invalid(f"the op of {field}", op, "a Conv2d or another of convserve.ops")
        given = (inputs,) if isinstance(inputs, str) else inputs
        names = checks.listed(f"the inputs of {field}", given, MAX_NODE_INPUTS)
        if len(names) != (max(1, len(names)) if op.arity is None else op.arity):
            count = "1 or more" if op.arity is None else op.arity
            raise invalid(f"the inputs of {field}", names, f"{count} for {op.tag}")
        for source in names:
            _checked_name(f"an input of {field}", source)
        vars(self).update(name=name, op=op, inputs=names)

    @property
    def needs(self) -> tuple[str, ...]:
        """The tensors whose values or shapes it uses."""
        return *self.inputs, *sizes.measured_tensors(self.op)

    def blamed(self, error: InvalidArgument) -> InvalidArgument:
        return InvalidArgument(f"node {shown(self.name)} ({self.op.tag}): {error}")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Pipeline:
    """`outputs` names nodes, or maps the names that callers see to nodes.

    Nodes may come in any order; they are kept in one in which they can run. With `detect`,
    callers get that stage's results in place of the outputs.
    """

    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]
    types: Mapping[str, str]  # of every input and node, as `Op.output_type` names them
    detect: Detect | None
    metadata: Mapping[str, str]
    labels: Labels  # the classes' names in the metadata

    def __init__(
        self,
        inputs: str | Iterable[str | Input],
        nodes: Iterable[Node],
        outputs: str | Iterable[str] | Mapping[str, str],
        *,
        detect: Detect | None = None,
        metadata: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        declared = tuple(
            item if isinstance(item, Input) else Input(item) for item in _several(inputs)
        )
        if not isinstance(outputs, Mapping):
            outputs = {_checked_name("output name", name): name for name in _several(outputs)}
        if not declared or not outputs:
            raise InvalidArgument("a pipeline needs at least one input and one output.")
        ordered = _in_running_order(declared, _several(nodes))
        vars(self).update(inputs=declared, nodes=ordered, outputs=MappingProxyType(dict(outputs)))
        known = {item.name for item in declared} | {node.name for node in ordered}
        for name, source in outputs.items():
            _checked_name("output name", name)
            if not isinstance(source, str) or source not in known:
                raise invalid(f"output {shown(name)}", source, "the name of a node")
        self._check_frames()
        self._check_filters()
        types = {item.name: item.dtype or "float32" for item in declared}
        for node in ordered:
            try:
                types[node.name] = node.op.output_type(*(types[name] for name in node.inputs))
            except InvalidArgument as error:
                raise node.blamed(error) from None
        vars(self).update(types=MappingProxyType(types), metadata=checked_metadata(metadata))
        vars(self).update(labels=MappingProxyType(labels_in(metadata)))
        vars(self).update(detect=None if detect is None else self._recognised(detect))

    def changed(self, **arguments: Any) -> "Pipeline":
        """A copy with some of the constructor's arguments replaced."""
        own = {it: getattr(self, it) for it in ("inputs", "nodes", "outputs", "detect", "metadata")}
        return Pipeline(**own | arguments)

    def _recognised(self, detect: Detect) -> Detect:
        if not isinstance(detect, Detect):
            raise invalid("detect", detect, "an ops.Detect")
        shape, outputs = self.sample_shapes()
        ops = {node.name: node for node in self.nodes}
        last = [ops[it] for it in self.outputs.values() if it in ops]
        joined = max((len(it.inputs) for it in last if it.op.tag == "concat"), default=0)
        constants = [it.op.value for it in self.nodes if isinstance(it.op, Constant)]
        size = self.network_size(shape)
        return recognise(
            detect, Evidence(size, outputs, self.metadata, self.labels, constants, joined)
        )

    def sample_shapes(self) -> tuple[Shape, list[Shape]]:
        """Of a picture that a network with one input is likely to take, and of its outputs."""
        if len(self.inputs) > 1:
            raise invalid("the number of inputs", len(self.inputs), "1, a picture")
        (item,) = self.inputs
        declared = item.shape or ((None,) * 3 if self.image_stages else (None, 3, None, None))
        shape = tuple(it or (_USUAL_SIDE if axis else 1) for axis, it in enumerate(declared))
        shapes = self.shapes({item.name: shape}, largest=True)
        return shape, [shapes[it] for it in self.outputs.values()]

    def network_size(self, shape: Shape) -> Pair:
        """The height and width that a network with one input sees, given this shape."""
        for stage in self.image_stages.values():
            return stage.size
        if len(shape) != 4:
            raise invalid("the input's shape", shape, "that of a batch of pictures")
        return (shape[1], shape[2]) if shape[3] <= 3 < shape[1] else (shape[2], shape[3])

    @property
    def results(self) -> tuple[str, ...]:
        """The names of what a call gets back."""
        return tuple(self.detect.result_shapes(1, ()) if self.detect else self.outputs)

    def _check_frames(self) -> None:
        names = {item.name for item in self.inputs}
        readers = [*self.outputs.values(), *(name for node in self.nodes for name in node.needs)]
        for node in self.nodes:
            if isinstance(node.op, Image) and (
                node.inputs[0] not in names or readers.count(node.inputs[0]) > 1
            ):
                field = f"the input of image stage {shown(node.name)}"
                raise invalid(field, node.inputs[0], "a pipeline input that nothing else reads")

    def _check_filters(self) -> None:
        typed = {it.name for it in self.nodes if isinstance(it.op, Filter) and it.op.dtype}
        for name in (name for node in self.nodes for name in node.inputs if name in typed):
            raise InvalidArgument(
                f"filter {shown(name)} has a dtype, which is for an output alone: "
                "between nodes, values stay float32."
            )

    @property
    def layer(self) -> Conv2d | None:
        """The convolution, if that is all there is."""
        lone = len(self.inputs) == len(self.nodes) == len(self.outputs) == 1
        if lone and self.nodes[0].name in self.outputs.values():
            return self.nodes[0].op if isinstance(self.nodes[0].op, Conv2d) else None
        return None

    @cached_property
    def keeps_type(self) -> bool:
        """Whether it only filters one input, and so by default gives that input's type."""
        plain = (isinstance(it.op, Filter) and it.op.dtype is None for it in self.nodes)
        return len(self.inputs) == 1 and bool(self.nodes) and all(plain)

    @cached_property
    def filter_dtypes(self) -> dict[str, str]:
        """By output, the type that a Filter names for its result."""
        named = {it.name: it.op.dtype for it in self.nodes if isinstance(it.op, Filter)}
        return {name: dtype for name, it in self.outputs.items() if (dtype := named.get(it))}

    @cached_property
    def host_nodes(self) -> dict[str, Node]:
        """Those whose shapes depend on data, and all that follow them. They run after the Plan."""
        found: dict[str, Node] = {}
        for node in self.nodes:
            if node.op.varies or (found and any(name in found for name in node.needs)):
                found[node.name] = node
        return found

    @cached_property
    def image_stages(self) -> dict[str, Image]:
        """The inputs that are frames, each with the stage that reads it."""
        return {node.inputs[0]: node.op for node in self.nodes if isinstance(node.op, Image)}

    def shapes(self, inputs: Mapping[str, Shape], largest: bool = False) -> dict[str, Shape]:
        """The shape of every input and node but the host's, by arithmetic alone.

        With `largest`, the host's too, for data that makes each as large as it can be.
        """
        shapes: dict[str, Shape] = {}
        for item in self.inputs:
            item.check(inputs[item.name])
            shapes[item.name] = checks.indexable(item.name, tuple(inputs[item.name]))
        for node in self.nodes:
            if node.name in self.host_nodes and not largest:
                continue
            try:
                op = sizes.resolve(node.op, shapes)
                shape = op.output_shape(*(shapes[name] for name in node.inputs))
                if min(shape, default=1) < 1:
                    raise invalid("the result's shape", shape, "no empty axis")
            except InvalidArgument as error:
                if self.layer is not None:
                    raise
                raise node.blamed(error) from None
            shapes[node.name] = checks.indexable(node.name, shape)
        return shapes

    def __repr__(self) -> str:
        inputs = [item.name for item in self.inputs]
        return f"Pipeline(inputs={inputs}, {len(self.nodes)} nodes, outputs={list(self.results)})"


def as_pipeline(model: Op | Pipeline) -> Pipeline:
    if isinstance(model, Pipeline):
        return model
    if not isinstance(model, Op) or model.arity != 1:
        raise invalid("layer", model, "a Conv2d, a Filter or a Pipeline")
    return Pipeline("input", [Node(model.tag, model, "input")], {"output": model.tag})


def _in_running_order(inputs: Sequence[Input], nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The given order, except that a node's sources are pulled ahead of it."""
    by_name: dict[str, Node | Input] = {}
    for node in nodes:
        if not isinstance(node, Node):
            raise invalid("an item of nodes", node, "a Node")
    items: list[Node | Input] = [*inputs, *nodes]
    for item in items:
        if item.name in by_name:
            raise InvalidArgument(f"two inputs or nodes are named {shown(item.name)}.")
        by_name[item.name] = item
    ordered: dict[str, Node] = {}
    for root in nodes:
        path = {root.name: (root, iter(root.needs))}
        while path:
            node, waiting = path[next(reversed(path))]
            name = next(waiting, None)
            if name is None:
                ordered.setdefault(node.name, path.popitem()[1][0])
            elif name not in by_name:
                field = f"an input of node {shown(node.name)}"
                raise invalid(field, name, "the name of an input or a node")
            elif name in path:
                cycle = list(path)[list(path).index(name) :]
                raise InvalidArgument(f"nodes {shown(cycle)} form a cycle.")
            elif name not in ordered and isinstance(source := by_name[name], Node):
                path[name] = source, iter(source.needs)
    return tuple(ordered.values())
