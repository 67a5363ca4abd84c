"""Winograd's F(m, r), for any layer whose axes can be cut to its length."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convserve.engine.algorithm import Algorithm, Recipe
from convserve.engine.cpu import arguments, cost
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.gemm import pack_panels
from convserve.engine.cpu.launch import INPUT, Launch, packed, recipe, shared
from convserve.engine.cpu.tiling import FLOAT, LINE, Tile, even_parts, odd_lines
from convserve.engine.cpu.winograd_forms import FORMS, MOST_POINTS_IN_2D
from convserve.engine.cpu.winograd_layout import Cut, Cuts, pack_weights
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div, round_up
from convserve.model.checks import Array

_MOST_WORKSPACE = 14 << 20  # bytes, with one thread


class Schedule(NamedTuple):
    tiles: int  # the most in a block
    outputs: int  # the channels whose products are held at once
    shared: bool  # transform the whole input first, then share out the output channels
    columns: int = 256  # of the input that are transformed at once


@dataclass(frozen=True)
class _Work:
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
        most = max(1, self.schedule.columns // self.cell_width)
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


class Winograd(Algorithm[Convolve, Schedule, CpuDevice]):
    solves = Convolve

    def __init__(self, outputs: int, taps: int) -> None:
        self.name = f"winograd_f{outputs}x{taps}"
        self._form = outputs, taps

    def usable(self, problem: Convolve, device: CpuDevice) -> bool:
        if problem.precision == "fp32-strict" or problem.call_weights:
            return False
        y, x = (Cut.of(self._form, problem, axis) for axis in (0, 1))
        if y is None or x is None or y.points == x.points == 1:
            return False
        is_accurate = min(y.points, x.points) <= MOST_POINTS_IN_2D
        return (
            is_accurate
            and problem.in_channels > problem.groups
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: Convolve, device: CpuDevice) -> Sequence[Schedule]:
        rows = Tile.of(device).rows
        schedules = (
            Schedule(2 * rows, 64, False),
            Schedule(4 * rows, 32, False),
            Schedule(11 * rows, 32, True),
        )
        works = (self._work(problem, it, device) for it in schedules)
        return [it.schedule for it in works if it.scratch + it.shared_bytes <= _MOST_WORKSPACE]

    def cost(self, problem: Convolve, variant: Schedule, device: CpuDevice) -> float:
        work = self._work(problem, variant, device)
        cuts = work.cuts
        cycles = cuts.points * work.tile.cycles(
            work.tiles, work.outputs, cuts.products * work.channels / cuts.points
        )
        cycles += (
            work.tiles
            * cuts.points
            * 5
            * (
                ceil_div(work.channels, device.lanes) * len(cuts.phases)
                + ceil_div(work.outputs, device.lanes)
            )
        )
        cycles += (
            work.weight_bytes
            / problem.groups
            / FLOAT
            * cost.fetch_cycles(device, work.weight_bytes)
        )
        blocks = work.blocks * problem.groups
        return cost.seconds(device, cycles * blocks, blocks * work.parts)

    def packing(self, problem: Convolve, variant: Schedule, device: CpuDevice) -> Hashable:
        return "winograd", self._cuts(problem), problem.groups

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Schedule, device: CpuDevice
    ) -> list[Array]:
        weight, bias = constants
        cuts, panel = self._cuts(problem), Tile.of(device).panel
        terms = np.array([(run.start, len(run)) for run in cuts.terms()], np.int32)
        return [
            pack_weights(weight, cuts, problem.groups, panel),
            pack_panels(bias[:, None], problem.groups, panel),
            terms * weight.shape[1],
        ]

    def growth(self, problem: Convolve, variant: Schedule, device: CpuDevice) -> float:
        plain = math.prod(problem.weight_shape) * FLOAT
        return self._work(problem, variant, device).weight_bytes / plain

    def plan(self, problem: Convolve, variant: Schedule, device: CpuDevice) -> Recipe:
        work = self._work(problem, variant, device)
        blocks, depth = problem.groups * work.blocks, work.cuts.products * work.channels
        tiles = work.all_cells * problem.dilation[1]
        common = _common_arguments(work)
        main = Launch(
            kernel="winograd",
            arguments=(*common, work.parts),
            tasks=blocks * work.parts,
            scratch=work.scratch,
            stage="winograd",
            operations=2 * tiles * depth * problem.out_channels,
            detail=f"{work.cuts.points} GEMMs of {work.tiles}x{work.outputs}x{work.channels}",
        )
        if not variant.shared:
            return recipe(device.threads, [main])
        source = Launch(
            kernel="winograd_source",
            arguments=(*common, work.source_parts),
            tasks=blocks * work.source_parts,
            scratch=work.strip_floats * FLOAT,
            stage="source_transform",
            operations=2 * tiles * depth * problem.groups * max(cut.points for cut in work.cuts),
        )
        return recipe(device.threads, [source, main], [work.shared_bytes])

    def _cuts(self, problem: Convolve) -> Cuts:
        y, x = (Cut.of(self._form, problem, axis) for axis in (0, 1))
        assert y is not None and x is not None
        return Cuts(y, x)

    def _work(self, problem: Convolve, schedule: Schedule, device: CpuDevice) -> _Work:
        return _Work(problem, self._cuts(problem), schedule, Tile.of(device), device.threads)


def _common_arguments(work: _Work) -> arguments.Arguments:
    problem = work.problem
    tilings = (
        (cut.outputs, cut.points, cut.phases, cut.phase_step * dilation, cells)
        for cut, dilation, cells in zip(work.cuts, problem.dilation, work.cells, strict=True)
    )
    return (
        *arguments.view(INPUT, problem.reads[0]),
        *arguments.geometry(problem),
        *map(packed, range(3)),
        *arguments.epilogue(problem),
        *(field for tiling in tilings for field in tiling),
        work.cuts.products * work.channels,
        work.blocks,
        work.run_cells,
        work.chunk_panels,
        work.tile_stride,
        work.point_stride,
        work.product_stride,
        work.strip_floats,
        shared(0) if work.schedule.shared else None,
    )


WINOGRAD = tuple(Winograd(*form) for form in FORMS)
