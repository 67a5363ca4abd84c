"""Writes the pipeline that has some of a layout's roundings."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from convserve.engine.quantise.points import Layer, Layout, Point, fresh_name
from convserve.engine.quantise.ranges import Statistics, best_grid, grid_by_channel
from convserve.engine.quantise.weights import with_int8_weights
from convserve.ir.functions import IDENTITY
from convserve.model.pipeline import Node, Pipeline
from convserve.ops import Activation, Quantize

Grids = Mapping[Point, Quantize]


class Int8Builder:
    def __init__(self, layout: Layout, seen: Mapping[str, Statistics]) -> None:
        self.layout, self._seen = layout, seen
        self.grids = {point: self._grid(point) for point in layout.points}
        self._steps = {name: it.scale.min() for point, it in self.grids.items() for name in point}
        self._layer = cache(self._int8_layer)

    def _grid(self, point: Point) -> Quantize:
        if self.layout.follows_layer(point[0]) and (fine := self.by_channel(point)):
            return fine
        reader = self.layout.only_reader(point[0]) if len(point) == 1 else None
        after = reader.function if isinstance(reader, Activation) else IDENTITY
        return best_grid([self._seen[name] for name in point], after)

    def by_channel(self, point: Point) -> Quantize | None:
        return grid_by_channel(self._seen[point[0]]) if self.layout.feeds_depthwise(point) else None

    def imbalance(self, point: Point) -> float:
        """How coarse its grid is for the narrower channels."""
        spans = np.concatenate([self._seen[name].high - self._seen[name].low for name in point])
        step = self.grids[point].scale.min()
        return float((step / np.maximum(spans, step))[spans > 0].sum() / spans.size)

    def _int8_layer(self, name: str) -> Layer:
        node = self.layout.nodes[name]
        assert isinstance(node.op, Layer)
        (source,) = node.inputs
        return with_int8_weights(node.op, self._steps[source], self._seen[source].means)

    def build(self, grids: Grids) -> Pipeline:
        """A layer runs in int8 if its input is rounded."""
        layout, taken = self.layout, set(self.layout.model.types)
        roundings = {
            name: Node(fresh_name(f"{name}/int8", taken), grid, name)
            for point, grid in grids.items()
            for name in point
        }
        nodes = list(layout.model.nodes)
        for at, node in enumerate(nodes):
            if node.name in layout.body and not roundings.keys().isdisjoint(node.inputs):
                inputs = [roundings[it].name if it in roundings else it for it in node.inputs]
                op = self._layer(node.name) if node.name in layout.layers else node.op
                nodes[at] = Node(node.name, op, inputs)
        return layout.model.changed(nodes=[*nodes, *roundings.values()])
