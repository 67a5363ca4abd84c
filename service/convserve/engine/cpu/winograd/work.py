"""The sizes of a Winograd convolution's blocks and buffers, and what it costs."""

import math
from typing import NamedTuple

from convserve.engine.cpu.gemm.tile import FLOAT, LINE, Tile, even_parts, odd_lines, staging_cycles
from convserve.engine.cpu.winograd.layout import Cuts, Layer
from convserve.ir.tensors import Form, ceil_div, round_up

_STRIP_COLUMNS = 256  # long runs of the input suit the hardware's prefetcher
_ALIASING_FLOATS = 256  # a tile's rows at multiples of this would share too few cache sets

_SOURCE_CYCLES = 2.3  # for each vector in a pass
_DESTINATION_CYCLES = 1.75
_STRIP_CYCLES = 100
_SPILL_CYCLES = 1.1  # for each transformed vector, and each doubling of the workspace past L2


class Schedule(NamedTuple):
    tiles: int  # the most in a block
    outputs: int  # the channels whose products are held at once
    shared: bool  # transform the whole input first, then share out the output channels


class Work:
    """A layer under one form and schedule. native/winograd/winograd.cpp describes the buffers."""

    def __init__(
        self, layer: Layer, cuts: Cuts, schedule: Schedule, tile: Tile, threads: int
    ) -> None:
        self.layer, self.cuts, self.schedule, self.tile = layer, cuts, schedule, tile
        self._cut_into_blocks(threads)
        self._share_channels(threads)
        self._lay_out_buffers()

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

    def _lay_out_buffers(self) -> None:
        layer, cuts, tile = self.layer, self.cuts, self.tile
        self._overlap = cuts.x.phases * cuts.x.taps * layer.dilation[1]
        width = self.run_cells * self._cell_width + self._overlap + 1
        self.strip_floats = cuts.y.points * width * max(LINE, tile.panel)
        depth = round_up(
            cuts.phase_count * layer.channels + -layer.channels % tile.lanes, tile.lanes
        )
        self.tile_stride = odd_lines(depth) if depth >= _ALIASING_FLOATS else depth
        self.point_stride = odd_lines(self.tiles * self.tile_stride)
        self.product_stride = odd_lines(cuts.points * tile.panel)
        transformed = cuts.points * self.point_stride * FLOAT
        self.scratch = (
            self.strip_floats + self.chunk_panels * self.tiles * self.product_stride
        ) * FLOAT
        self.shared_bytes = layer.groups * self.blocks * transformed if self.schedule.shared else 0
        self.scratch += 0 if self.schedule.shared else transformed
        self.depth = cuts.products * layer.channels  # over all points
        self.weight_bytes = self.depth * layer.groups * self.panels * tile.panel * FLOAT

    def source_cycles(self, form: Form, l2_bytes: int) -> float:
        """Of one block, as are the next two."""
        (y, x), channels, lanes = self.cuts, self.layer.channels, self.tile.lanes
        grids = self.layer.dilation[1]
        width = self.tiles / grids / self._runs * self._cell_width + self._overlap - grids
        strip = _STRIP_CYCLES + y.points * staging_cycles(form, lanes, width, min(channels, LINE))
        columns = self._runs * width * y.points if y.points > 1 else 0
        written = self.tiles * x.phases * self.cuts.points
        passes = columns * _SOURCE_CYCLES + written * (_SOURCE_CYCLES + self._spill(l2_bytes))
        strips = self._runs * ceil_div(channels, LINE)
        return y.phases * (strips * strip + ceil_div(channels, lanes) * passes)

    def product_cycles(self) -> float:
        points = self.cuts.points
        return points * self.tile.cycles(self.tiles, self.layer.outputs, self.depth / points)

    def destination_cycles(self, form: Form, l2_bytes: int) -> float:
        (y, x), outputs, lanes = self.cuts, self.layer.outputs, self.tile.lanes
        width = self.tiles / self._runs * x.outputs
        row = staging_cycles(form, lanes, width, min(outputs, self.tile.panel))
        strips = self._runs * self.panels * (_STRIP_CYCLES + y.outputs * row)
        columns = x.outputs * y.points if y.points > 1 else 0
        passes = (self.cuts.points + columns) * _DESTINATION_CYCLES
        spills = self.cuts.points * self._spill(l2_bytes)
        return strips + self.tiles * ceil_div(outputs, lanes) * (passes + spills)

    def _spill(self, l2_bytes: int) -> float:
        return _SPILL_CYCLES * max(0.0, math.log2((self.scratch + self.shared_bytes) / l2_bytes))
