"""Winograd's F(m, r), for any layer whose axes can be cut to its length."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from convserve.engine.algorithm import Algorithm, Recipe
from convserve.engine.cpu import arguments, cost
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.gemm import pack_panels
from convserve.engine.cpu.launch import INPUT, Launch, packed, recipe, shared
from convserve.engine.cpu.tiling import FLOAT, Tile
from convserve.engine.cpu.winograd_forms import FORMS, IDENTITY
from convserve.engine.cpu.winograd_layout import Cuts, pack_weights
from convserve.engine.cpu.winograd_work import Schedule, Work
from convserve.engine.problems import Convolve
from convserve.model.checks import Array

_MOST_WORKSPACE = 14 << 20  # bytes, with one thread


class Winograd(Algorithm[Convolve, Schedule, CpuDevice]):
    solves = Convolve

    def __init__(self, outputs: int, taps: int, along_rows: bool = False) -> None:
        """`along_rows` leaves a filter's rows as they are, so that the weights grow less."""
        self.name = f"winograd_f{outputs}x{taps}" + "_rows" * along_rows
        self._forms = IDENTITY if along_rows else (outputs, taps), (outputs, taps)

    def usable(self, problem: Convolve, device: CpuDevice) -> bool:
        is_depthwise = problem.in_channels == problem.groups
        if problem.precision == "fp32-strict" or problem.call_weights or is_depthwise:
            return False
        return Cuts.of(self._forms, problem) is not None and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: CpuDevice) -> Sequence[Schedule]:
        rows = Tile.of(device).rows
        fused = Schedule(2 * rows, 64, False), Schedule(5 * rows, 32, False)
        return self._fitting(problem, (*fused, Schedule(11 * rows, 32, True)), device)

    def refinements(
        self, problem: Convolve, variant: Schedule, device: CpuDevice
    ) -> Sequence[Schedule]:
        tiles, outputs, is_shared = variant
        sizes = (
            (tiles * 8 // 5, outputs),
            (tiles * 3 // 5, outputs),
            (tiles, outputs // 2),
            (tiles, outputs * 2),
        )
        return self._fitting(problem, (Schedule(*size, is_shared) for size in sizes), device)

    def cost(self, problem: Convolve, variant: Schedule, device: CpuDevice) -> float:
        work = self._work(problem, variant, device)
        blocks = problem.groups * work.blocks
        source = blocks * work.source_cycles(device.l2_bytes)
        rest = blocks * (work.product_cycles() + work.destination_cycles(device.l2_bytes))
        if variant.shared:
            busy = cost.seconds(device, source, blocks * work.source_parts)
            busy += cost.seconds(device, rest, blocks * work.parts)
        else:
            busy = cost.seconds(device, source + rest, blocks)
        return cost.with_weights(device, problem, busy, work.weight_bytes, work.blocks)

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

    def _fitting(
        self, problem: Convolve, schedules: Iterable[Schedule], device: CpuDevice
    ) -> list[Schedule]:
        """Those whose workspace is within bounds, and of equal ones only one."""
        works = (self._work(problem, schedule, device) for schedule in schedules)
        distinct = {
            (work.blocks, work.chunk_panels, work.shared_bytes): work.schedule
            for work in works
            if work.scratch + work.shared_bytes <= _MOST_WORKSPACE
        }
        return list(distinct.values())

    def _cuts(self, problem: Convolve) -> Cuts:
        cuts = Cuts.of(self._forms, problem)
        assert cuts is not None
        return cuts

    def _work(self, problem: Convolve, schedule: Schedule, device: CpuDevice) -> Work:
        return Work(problem, self._cuts(problem), schedule, Tile.of(device), device.threads)


def _common_arguments(work: Work) -> arguments.Arguments:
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


WINOGRAD = (
    *(Winograd(*form) for form in FORMS),
    # In two dimensions the weights of a strided 3x3 layer grow 9 to 25 times.
    *(Winograd(*form, along_rows=True) for form in FORMS if form[1] == 2),
)
