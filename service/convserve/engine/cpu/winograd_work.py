"""The sizes of a Winograd convolution's blocks and buffers, and what it costs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convserve.engine.cpu.tiling import FLOAT, LINE, Tile, even_parts, odd_lines, staging_cycles
from convserve.engine.cpu.winograd_layout import Cuts
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div, round_up

_STRIP_COLUMNS = 256  # long runs of the input suit the hardware's prefetcher

_SOURCE_CYCLES = 1.8  # for each vector in a pass
_DESTINATION_CYCLES = 1.5
_STRIP_CYCLES = 150
_SPILL_CYCLES = 1.5  # for each vector that leaves L2 between two stages


class Schedule(NamedTuple):
    tiles: int  # the most in a block
    outputs: int  # the channels whose products are held at once
    shared: bool  # transform the whole input first, then share out the output channels


@dataclass(frozen=True)
class Work:
    """A problem's sizes under one form and schedule."""

    problem: Convolve
    cuts: Cuts
    schedule: Schedule
    tile: Tile
    threads: int

    @cached_property
    def channels(self) -> int:
        return self.problem.in_channels // self.problem.groups

    @cached_property
    def outputs(self) -> int:
        return self.problem.out_channels // self.problem.groups

    @cached_property
    def cells(self) -> tuple[int, ...]:
        """Along each axis."""
        axes = zip(self.problem.output_shape[2:], self.cuts, self.problem.dilation, strict=True)
        return tuple(ceil_div(size, cut.outputs * grids) for size, cut, grids in axes)

    @cached_property
    def all_cells(self) -> int:
        return self.problem.input_shape[0] * math.prod(self.cells) * self.problem.dilation[0]

    @cached_property
    def blocks(self) -> int:
        most = max(1, self.schedule.tiles // self.problem.dilation[1])
        return even_parts(self.all_cells, most, 1 if self.schedule.shared else self.threads)

    @cached_property
    def tiles(self) -> int:
        """Of the largest block."""
        return ceil_div(self.all_cells, self.blocks) * self.problem.dilation[1]

    @cached_property
    def panels(self) -> int:
        return ceil_div(self.outputs, self.tile.panel)

    @cached_property
    def chunk_panels(self) -> int:
        return min(self.panels, ceil_div(self.schedule.outputs, self.tile.panel))

    @cached_property
    def parts(self) -> int:
        if not self.schedule.shared:
            return 1
        return min(self.panels, round_up(ceil_div(self.panels, self.chunk_panels), self.threads))

    @cached_property
    def source_parts(self) -> int:
        """Spare lanes run into the next phase's channels, which another task must not own."""
        is_ragged = self.channels % self.tile.lanes and len(self.cuts.phases) > 1
        return 1 if is_ragged else min(ceil_div(self.channels, 2 * LINE), 2 * self.threads)

    @cached_property
    def cell_width(self) -> int:
        return self.cuts.x.outputs * self.problem.dilation[1] * self.problem.stride[1]

    @cached_property
    def run_cells(self) -> int:
        most = max(1, _STRIP_COLUMNS // self.cell_width)
        return ceil_div(self.cells[1], ceil_div(self.cells[1], most))

    @cached_property
    def strip_floats(self) -> int:
        x, spacing = self.cuts.x, self.problem.dilation[1] * self.problem.stride[1]
        width = self.run_cells * self.cell_width + x.phases * x.taps * spacing + 1
        return self.cuts.y.points * width * max(LINE, self.tile.panel)

    @cached_property
    def tile_stride(self) -> int:
        spare = -self.channels % self.tile.lanes
        floats = len(self.cuts.phases) * self.channels + spare
        return odd_lines(floats) if floats >= 256 else round_up(floats, self.tile.lanes)

    @cached_property
    def point_stride(self) -> int:
        return odd_lines(self.tiles * self.tile_stride)

    @cached_property
    def product_stride(self) -> int:
        return odd_lines(self.cuts.points * self.tile.panel)

    @cached_property
    def block_bytes(self) -> int:
        """Of one block's transformed input."""
        return self.cuts.points * self.point_stride * FLOAT

    @cached_property
    def shared_bytes(self) -> int:
        return self.problem.groups * self.blocks * self.block_bytes if self.schedule.shared else 0

    @cached_property
    def scratch(self) -> int:
        floats = self.strip_floats + self.chunk_panels * self.tiles * self.product_stride
        return floats * FLOAT + (0 if self.schedule.shared else self.block_bytes)

    @cached_property
    def weight_bytes(self) -> int:
        padded = self.problem.groups * self.panels * self.tile.panel
        return self.cuts.products * self.channels * padded * FLOAT

    def source_cycles(self, l2_bytes: int) -> float:
        """Of one block."""
        (y, x), lanes = self.cuts, self.tile.lanes
        lines, vectors = ceil_div(self.channels, LINE), ceil_div(self.channels, lanes)
        overlap = (x.phases * x.taps - 1) * self.problem.dilation[1]
        width = self.tiles / self.problem.dilation[1] / self._runs * self.cell_width + overlap
        row = staging_cycles(self.problem.src, lanes, width, min(self.channels, LINE))
        strip = _STRIP_CYCLES + y.points * row
        columns = self._runs * width * y.points if y.points > 1 else 0
        written = self.tiles * x.phases * self.cuts.points
        passes = columns * _SOURCE_CYCLES + written * (_SOURCE_CYCLES + self._spill(l2_bytes))
        return y.phases * (self._runs * lines * strip + vectors * passes)

    def product_cycles(self) -> float:
        depth = self.cuts.products * self.channels / self.cuts.points
        return self.cuts.points * self.tile.cycles(self.tiles, self.outputs, depth)

    def destination_cycles(self, l2_bytes: int) -> float:
        (y, x), lanes = self.cuts, self.tile.lanes
        width = self.tiles / self._runs * x.outputs
        row = staging_cycles(self.problem.dst, lanes, width, min(self.outputs, self.tile.panel))
        strips = self._runs * self.panels * (_STRIP_CYCLES + y.outputs * row)
        columns = x.outputs * y.points if y.points > 1 else 0
        passes = (self.cuts.points + columns) * _DESTINATION_CYCLES
        spills = self.cuts.points * self._spill(l2_bytes)
        return strips + self.tiles * ceil_div(self.outputs, lanes) * (passes + spills)

    @cached_property
    def _runs(self) -> float:
        """In a block, on average: its ends cut runs too."""
        lines = self.all_cells // self.cells[1]
        return (lines * ceil_div(self.cells[1], self.run_cells) + self.blocks - 1) / self.blocks

    def _spill(self, l2_bytes: int) -> float:
        held = self.scratch + self.shared_bytes
        return _SPILL_CYCLES * max(0.0, math.log2(held / l2_bytes))
