"""Which layers may run in int8, and which tensors are rounded for that."""

from collections import defaultdict
from dataclasses import fields

from convserve import ops
from convserve.model.pipeline import Node, Pipeline
from convserve.ops.base import Moving, Op

Layer = ops.Conv2d | ops.Conv3d | ops.ConvTranspose2d
# Tensors that share one grid, since values only move between them.
Point = tuple[str, ...]

_CLIPS = "none", "relu", "relu6", "clip"


def fresh_name(wanted: str, taken: set[str]) -> str:
    name, count = wanted[-240:], 1
    while name in taken:
        name, count = f"{wanted[-240:]}.{count}", count + 1
    taken.add(name)
    return name


def with_bare_layers(model: Pipeline) -> Pipeline:
    """A layer's curved activation becomes a node, so that a rounding can go between the two."""
    taken, nodes = set(model.types), []
    for node in model.nodes:
        if isinstance(node.op, Layer) and node.op.activation not in _CLIPS:
            sums = fresh_name(f"{node.name}/sums", taken)
            nodes.append(Node(sums, changed_layer(node.op, activation="none"), node.inputs))
            node = Node(node.name, ops.Activation(node.op.activation), sums)
        nodes.append(node)
    return model.changed(nodes=nodes)


def changed_layer(layer: Layer, **changes: object) -> Layer:
    return layer.from_fields(**{it.name: getattr(layer, it.name) for it in fields(layer)} | changes)


def _only_moves(op: Op) -> bool:
    if isinstance(op, ops.Pool | ops.GlobalPool):
        return op.kind == "max"
    return op.mode == "nearest" if isinstance(op, ops.Resize) else isinstance(op, Moving)


def _works_on_codes(op: Op) -> bool:
    if isinstance(op, ops.Binary):
        return op.kind in ("add", "subtract", "multiply")
    return isinstance(op, Moving | ops.Activation | ops.Pool | ops.GlobalPool | ops.Resize)


class Layout:
    """All that follows the last layers, such as a detector's box decoding, stays float."""

    def __init__(self, model: Pipeline) -> None:
        self.model = model
        self.nodes = {node.name: node for node in model.nodes}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in model.nodes:
            for name in dict.fromkeys(node.inputs):
                self.readers[name].append(node)
        self.layers = {it.name: it.op for it in model.nodes if self._is_layer(it)}
        self.body = set(self.layers)  # the layers and all that leads to one
        for node in reversed(model.nodes):
            if node.name in self.body:
                self.body.update(node.inputs)
        inner = {name for it in model.nodes if it.name in self.body for name in it.inputs}
        self.last_layers = [name for name in self.layers if name not in inner]
        self.points = self._points()

    def _is_layer(self, node: Node) -> bool:
        """One that weighs a softmax's results is decoding, and needs their precision."""
        if not isinstance(node.op, Layer):
            return False
        source = self.nodes.get(node.inputs[0])
        while source and isinstance(source.op, Moving):
            source = self.nodes.get(source.inputs[0])
        return not (source and isinstance(source.op, ops.Softmax))

    def _points(self) -> list[Point]:
        from_layers = set(self.layers)  # what can be computed with no float node on the way
        for node in self.model.nodes:
            if _works_on_codes(node.op) and from_layers.issuperset(node.inputs):
                from_layers.add(node.name)
        points = {it: {it} for name in self.layers for it in self.nodes[name].inputs}
        passed = set()  # clipped next, and rounded only after that
        for node in reversed(self.model.nodes):
            wanted = node.name in points or node.name in passed
            if not wanted or node.name in self.layers or node.name not in from_layers:
                continue
            for name in node.inputs:
                clips = isinstance(node.op, ops.Activation) and node.op.kind in _CLIPS
                if clips and self.only_reader(name):
                    passed.add(name)
                    continue
                point = points.setdefault(name, {name})
                if _only_moves(node.op) and node.name in points:
                    point |= points[node.name]
                    points.update(dict.fromkeys(point, point))
        order = {name: at for at, name in enumerate(self.model.types)}
        found = {tuple(sorted(point, key=order.__getitem__)) for point in points.values()}
        return sorted(found, key=lambda point: order[point[0]])

    def only_reader(self, name: str) -> Op | None:
        lone = len(self.readers[name]) == 1 and name not in self.model.outputs.values()
        return self.readers[name][0].op if lone else None

    def feeds_depthwise(self, point: Point) -> bool:
        """Then each channel may have its own scale."""
        reader = self.only_reader(point[0]) if len(point) == 1 else None
        return isinstance(reader, ops.Conv2d) and (
            reader.groups == reader.in_channels == reader.out_channels > 1
        )

    def follows_layer(self, name: str) -> bool:
        """With at most a clip between them. Then a scale for each channel costs nothing."""
        node = self.nodes.get(name)
        if node and isinstance(node.op, ops.Activation) and node.op.kind in _CLIPS:
            name = node.inputs[0]
        return isinstance(self.layers.get(name), ops.Conv2d)
