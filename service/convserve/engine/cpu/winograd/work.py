"""A Winograd convolution's blocks and launches, and what they cost."""

import math
from typing import NamedTuple

from convserve.engine.cpu.gemm.tile import (
    FLOAT,
    LINE,
    Tile,
    even_parts,
    product_cycles,
    staging_cycles,
)
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import Launch, packed, shared
from convserve.engine.cpu.target import Target
from convserve.engine.cpu.winograd.layout import Cuts, Layer
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Form, ceil_div, round_up

_STRIP_COLUMNS = 256  # long runs of the input suit the hardware's prefetcher


class Schedule(NamedTuple):
    tiles: int  # the most in a block
    outputs: int  # the channels whose products are held at once
    shared: bool  # transform the whole input first, then share out the output channels


class Work:
    """A layer under one form and schedule. native/winograd/winograd.cpp describes the buffers."""

    def __init__(self, problem: Convolve, cuts: Cuts, schedule: Schedule, device: Target) -> None:
        self.layer = layer = Layer.of(problem)
        self.cuts, self.schedule, self.tile = cuts, schedule, Tile.of(device)
        self._cut_into_blocks(device.threads)
        self._share_channels(device.threads)
        self._overlap = cuts.x.phases * cuts.x.taps * layer.dilation[1]
        self.depth = cuts.products * layer.channels  # over all points
        self.weight_bytes = self.depth * layer.groups * self.panels * self.tile.panel * FLOAT
        main = self.launches(problem, device)[-1]
        self.shared_bytes, self.workspace = main.shared, main.scratch + main.shared

    def _cut_into_blocks(self, threads: int) -> None:
        layer, grids = self.layer, self.layer.dilation[1]
        axes = zip(layer.output_size, self.cuts, layer.dilation, strict=True)
        self.cells = [ceil_div(size, cut.outputs * dilation) for size, cut, dilation in axes]
        lines = layer.batch * self.cells[0] * layer.dilation[0]
        cells, most = lines * self.cells[1], max(1, self.schedule.tiles // grids)
        self.all_tiles = cells * grids
        self.blocks = even_parts(cells, most, 1 if self.schedule.shared else threads)
        self.tiles = ceil_div(cells, self.blocks) * grids  # of the largest block
        self._cell_width = self.cuts.x.outputs * grids * layer.stride[1]
        runs_in_line = ceil_div(self.cells[1], max(1, _STRIP_COLUMNS // self._cell_width))
        self.run_cells = min(ceil_div(self.cells[1], runs_in_line), self.tiles // grids)
        self._runs = (
            lines * runs_in_line + self.blocks - 1
        ) / self.blocks  # a block's ends cut too

    def _share_channels(self, threads: int) -> None:
        self.panels = ceil_div(self.layer.outputs, self.tile.panel)
        self.chunk_panels = min(self.panels, ceil_div(self.schedule.outputs, self.tile.panel))
        chunks = round_up(ceil_div(self.panels, self.chunk_panels), threads)
        self.parts = min(self.panels, chunks) if self.schedule.shared else 1
        # Spare lanes run into the next phase's channels, which another task must not own.
        is_ragged = self.layer.channels % self.tile.lanes and self.cuts.phase_count > 1
        most = 1 if is_ragged else 2 * threads
        self.source_parts = min(ceil_div(self.layer.channels, 2 * LINE), most)

    def launches(self, problem: Convolve, device: Target) -> list[Launch]:
        y, x = (
            {
                "outputs": cut.outputs,
                "points": cut.points,
                "phases": cut.phases,
                "phase_step": cut.phase_step * dilation,
                "cells": cells,
            }
            for cut, dilation, cells in zip(self.cuts, problem.dilation, self.cells, strict=True)
        )
        fields = {
            **arguments.convolution(problem),
            **arguments.weights(problem),
            "terms": packed(2),
            "plain_weight": packed(3),
            "y": y,
            "x": x,
            "term_count": self.depth,
            "blocks": self.blocks,
            "run_cells": self.run_cells,
            "chunk_panels": self.chunk_panels,
            "shared": shared(0) if self.schedule.shared else None,
        }
        blocks, values = problem.groups * self.blocks, self.all_tiles * self.depth
        main = device.library.launch(
            "winograd",
            {**fields, "parts": self.parts},
            blocks * self.parts,
            2 * values * problem.out_channels,
            "winograd",
            f"{self.cuts.points} GEMMs of {self.tiles} tiles a block",
        )
        if not self.schedule.shared:
            return [main]
        source = device.library.launch(
            "winograd_source",
            {**fields, "parts": self.source_parts},
            blocks * self.source_parts,
            values * problem.groups * sum(cut.points - 1 for cut in self.cuts),
            "source_transform",
        )
        return [source, main]

    def source_cycles(self, device: Target, form: Form) -> float:
        """Of one block, as are the next two."""
        (y, x), channels, costs = self.cuts, self.layer.channels, device.costs
        grids = self.layer.dilation[1]
        width = self.tiles / grids / self._runs * self._cell_width + self._overlap - grids
        in_place = self._is_in_place(form, channels)
        row = 0 if in_place else staging_cycles(device, form, width, min(channels, LINE))
        strips = self._runs * ceil_div(channels, LINE) * (costs.winograd_strip + y.points * row)
        columns = self._runs * width * y.points if y.points > 1 else 0
        written = self.tiles * x.phases * self.cuts.points
        passes = (columns + written) * costs.winograd_source + written * self._spill(device)
        return y.phases * (strips + ceil_div(channels, device.lanes) * passes)

    def product_cycles(self, device: Target) -> float:
        points = self.cuts.points
        return points * product_cycles(device, self.tiles, self.layer.outputs, self.depth / points)

    def destination_cycles(self, device: Target, form: Form) -> float:
        (y, x), outputs, costs = self.cuts, self.layer.outputs, device.costs
        width = self.tiles / self._runs * x.outputs
        in_place = self._is_in_place(form, outputs)
        row = 0 if in_place else staging_cycles(device, form, width, min(outputs, self.tile.panel))
        strips = self._runs * self.panels * (costs.winograd_strip + y.outputs * row)
        columns = x.outputs * y.points if y.points > 1 else 0
        passes = (self.cuts.points + columns) * costs.winograd_destination
        spills = self.cuts.points * self._spill(device)
        return strips + self.tiles * ceil_div(outputs, device.lanes) * (passes + spills)

    def _is_in_place(self, form: Form, channels: int) -> bool:
        """Whether the transform down the columns reads or writes the tensor itself."""
        return form[:2] == ("nhwc", "float32") and channels % self.tile.lanes == 0

    def _spill(self, device: Target) -> float:
        return device.costs.winograd_spill * max(0.0, math.log2(self.workspace / device.l2_bytes))
