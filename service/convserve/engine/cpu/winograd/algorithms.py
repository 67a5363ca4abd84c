"""Winograd's F(m, r), for any layer whose axes can be cut to its length."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import cost
from convserve.engine.cpu.gemm.packing import pack_panels
from convserve.engine.cpu.gemm.tile import FLOAT, Tile
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import INPUT, Launch, packed, recipe, shared
from convserve.engine.cpu.target import Target
from convserve.engine.cpu.winograd.forms import FORMS, IDENTITY
from convserve.engine.cpu.winograd.layout import Cuts, Layer, longest_sum, pack_weights, terms
from convserve.engine.cpu.winograd.work import Schedule, Work
from convserve.ir.problems import Convolve

_MOST_WORKSPACE = 14 << 20  # bytes, with one thread


class Winograd(Algorithm[Convolve, Schedule, Target]):
    solves = Convolve

    def __init__(self, outputs: int, taps: int, along_rows: bool = False) -> None:
        """`along_rows` transforms each of a filter's rows alone, so the weights grow less."""
        self.name = f"winograd_f{outputs}x{taps}" + "_rows" * along_rows
        self._forms = IDENTITY if along_rows else (outputs, taps), (outputs, taps)

    def usable(self, problem: Convolve, device: Target) -> bool:
        is_depthwise = problem.in_channels == problem.groups
        if problem.precision == "fp32-strict" or problem.call_weights or is_depthwise:
            return False
        return problem.kernel != (1, 1) and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: Target) -> Sequence[Schedule]:
        return _variants(Layer.of(problem), self._forms, Tile.of(device), device.threads)

    def refinements(
        self, problem: Convolve, variant: Schedule, device: Target
    ) -> Sequence[Schedule]:
        schedules = (
            variant._replace(tiles=variant.tiles * 8 // 5),
            variant._replace(tiles=variant.tiles * 3 // 5),
            variant._replace(outputs=variant.outputs * 2),
            variant._replace(outputs=variant.outputs // 2),
        )
        return _fitting(self._work(problem, it, device) for it in schedules)

    def cost(self, problem: Convolve, variant: Schedule, device: Target) -> float:
        work, cache = self._work(problem, variant, device), device.l2_bytes
        blocks = problem.groups * work.blocks
        source = blocks * work.source_cycles(problem.src, cache)
        rest = blocks * (work.product_cycles() + work.destination_cycles(problem.dst, cache))
        if variant.shared:
            busy = cost.seconds(device, source, blocks * work.source_parts)
            busy += cost.seconds(device, rest, blocks * work.parts)
        else:
            busy = cost.seconds(device, source + rest, blocks)
        return cost.with_weights(device, problem, busy, work.weight_bytes, work.blocks)

    def packing(self, problem: Convolve, variant: Schedule, device: Target) -> Hashable:
        return "winograd", self._work(problem, variant, device).cuts, problem.groups

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Schedule, device: Target
    ) -> list[Array]:
        weight, bias = constants
        cuts, panel = self._work(problem, variant, device).cuts, Tile.of(device).panel
        channels, longest = weight.shape[1], longest_sum(weight, cuts)
        table = [(run.start * channels, len(run) * channels, longest) for run in terms(cuts)]
        return [
            pack_weights(weight, cuts, problem.groups, panel),
            pack_panels(bias[:, None], problem.groups, panel),
            np.array(table, np.int32),
        ]

    def growth(self, problem: Convolve, variant: Schedule, device: Target) -> float:
        plain = math.prod(problem.weight_shape) * FLOAT
        return self._work(problem, variant, device).weight_bytes / plain

    def plan(self, problem: Convolve, variant: Schedule, device: Target) -> Recipe:
        work = self._work(problem, variant, device)
        blocks, common = problem.groups * work.blocks, _common_arguments(problem, work)
        values = work.all_tiles * work.depth  # of one group's transformed input
        main = Launch(
            kernel="winograd",
            arguments=(*common, work.parts),
            tasks=blocks * work.parts,
            scratch=work.scratch,
            stage="winograd",
            operations=2 * values * problem.out_channels,
            detail=f"{work.cuts.points} GEMMs of {work.tiles} tiles a block",
        )
        if not variant.shared:
            return recipe(device.threads, [main])
        source = Launch(
            kernel="winograd_source",
            arguments=(*common, work.source_parts),
            tasks=blocks * work.source_parts,
            scratch=work.strip_floats * FLOAT,
            stage="source_transform",
            operations=values * problem.groups * sum(cut.points - 1 for cut in work.cuts),
        )
        return recipe(device.threads, [source, main], [work.shared_bytes])

    def _work(self, problem: Convolve, schedule: Schedule, device: Target) -> Work:
        return _work(Layer.of(problem), self._forms, schedule, Tile.of(device), device.threads)


# The planner asks about each layer in several forms, which change none of this.
@lru_cache(maxsize=256)
def _work(
    layer: Layer, forms: tuple[Pair, Pair], schedule: Schedule, tile: Tile, threads: int
) -> Work:
    cuts = Cuts.of(forms, layer)
    assert cuts is not None
    return Work(layer, cuts, schedule, tile, threads)


@lru_cache(maxsize=256)
def _variants(
    layer: Layer, forms: tuple[Pair, Pair], tile: Tile, threads: int
) -> Sequence[Schedule]:
    if Cuts.of(forms, layer) is None:
        return ()
    schedules = (
        Schedule(2 * tile.rows, 64, shared=False),
        Schedule(5 * tile.rows, 32, shared=False),
        Schedule(11 * tile.rows, 32, shared=True),
    )
    return _fitting(_work(layer, forms, it, tile, threads) for it in schedules)


def _fitting(works: Iterable[Work]) -> Sequence[Schedule]:
    """The schedules whose workspace is within bounds, and of equal ones only one."""
    distinct = {
        (work.blocks, work.chunk_panels, work.shared_bytes): work.schedule
        for work in works
        if work.scratch + work.shared_bytes <= _MOST_WORKSPACE
    }
    return tuple(distinct.values())


def _common_arguments(problem: Convolve, work: Work) -> arguments.Arguments:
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
        work.depth,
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
