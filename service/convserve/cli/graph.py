"""What a layer's graph says of its inputs and outputs: where channels are, what scores mean."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from convserve.client.records import LayerDetails, NodeInfo
from convserve.model.pipeline import Input, Pipeline

_PICTURE_CHANNELS = (1, 3, 4)
_CHANNELS_FIRST = ("conv", "conv_transpose", "filter", "image", "pool", "resize")
_SAME_AXES = ("activation", "binary", "concat", "pad", "quantize", "slice", "softmax", "split")
_MOVES = ("concat", "flatten", "reshape", "slice", "split", "transpose")
_AVERAGES_AND_MAXIMA = ("global_pool", "pool", "resize")
_GATES = ("sigmoid", "hard_sigmoid")
_CLIPS = ("clip", "relu", "relu6")


class Graph:
    def __init__(self, inputs: Iterable[Input], nodes: Iterable[NodeInfo]) -> None:
        self._inputs = {item.name: item.shape for item in inputs}
        self._nodes = {node.name: node for node in nodes}
        self._readers: dict[str, list[NodeInfo]] = {}
        for node in self._nodes.values():
            for source in node.inputs:
                self._readers.setdefault(source, []).append(node)

    @classmethod
    def of(cls, layer: LayerDetails | Pipeline) -> Self:
        if isinstance(layer, LayerDetails):
            return cls(layer.inputs, layer.nodes)
        nodes = (NodeInfo(it.name, it.op.tag, it.inputs, vars(it.op)) for it in layer.nodes)
        return cls(layer.inputs, nodes)

    def readers(self, tensor: str) -> list[NodeInfo]:
        return self._readers.get(tensor, [])

    def channels_last(self, tensor: str, shape: Sequence[int | None] | None) -> bool:
        """Whether an input or a node with four axes is NHWC.

        Its last axis is followed to the nearest op that takes channels first. If there is none, a
        shape decides: that of the input which it leads to, or else the tensor's own `shape`.
        """
        found, axis_in_shape = [(tensor, 3)], 3
        seen = {tensor}
        for name, axis in found:
            touching = [*self.readers(name), *filter(None, [self._nodes.get(name)])]
            if any(node.op in _CHANNELS_FIRST for node in touching):
                return axis == 1
            if name in self._inputs:
                shape, axis_in_shape = self._inputs[name], axis
            for node in touching:
                for other, its_axis in self._across(node, name, axis):
                    if other not in seen:
                        seen.add(other)
                        found.append((other, its_axis))
        if shape is None or len(shape) != 4:
            return axis_in_shape == 1
        last = shape[1] not in _PICTURE_CHANNELS and shape[3] in _PICTURE_CHANNELS
        return axis_in_shape == (3 if last else 1)

    def _across(self, node: NodeInfo, name: str, axis: int) -> Iterator[tuple[str, int]]:
        """The node's other tensors, each with the place that an axis of `name` has in it."""
        if node.op == "transpose" and len(order := node.arguments["order"]) == 4:
            backwards = name == node.name
            yield (node.inputs[0], order[axis]) if backwards else (node.name, order.index(axis))
        elif node.op in _SAME_AXES:
            for other in (node.name, *node.inputs):
                if other in self._inputs or self._nodes[other].op != "constant":
                    yield other, axis

    def gives_probabilities(self, tensor: str) -> bool:
        """Whether the last op that computes its values is a softmax or a sigmoid."""
        names = [tensor]
        seen = {tensor}
        for name in names:
            if (node := self._nodes.get(name)) is None:
                return False
            kind = node.arguments.get("kind" if node.op == "activation" else "activation")
            if node.op in (*_MOVES, *_AVERAGES_AND_MAXIMA) or (
                node.op == "activation" and kind in _CLIPS
            ):
                names += set(node.inputs) - seen
                seen.update(node.inputs)
            elif node.op != "softmax" and kind not in _GATES:
                return False
        return True
