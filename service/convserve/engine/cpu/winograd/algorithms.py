"""Winograd's F(m, r), for any layer whose axes can be cut to its length."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.resource import Borrowed, Packed
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.packing import pack_panels
from convserve.engine.cpu.gemm.tile import FLOAT, Tile
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.target import Target
from convserve.engine.cpu.winograd.forms import FORMS, IDENTITY
from convserve.engine.cpu.winograd.layout import Cuts, Layer, longest_sum, pack_weights, terms
from convserve.engine.cpu.winograd.work import Schedule, Work
from convserve.ir.problems import Convolve

_MOST_WORKSPACE = 14 << 20  # bytes, with one thread
# The planner asks about each layer in several forms, which change nothing in its Work.
_WORKS: dict[Hashable, Work] = {}
_MOST_WORKS = 512


class Winograd(Algorithm[Convolve, Schedule, Target]):
    solves = Convolve
    takes_pitched = True

    def __init__(self, outputs: int, taps: int, along_rows: bool = False) -> None:
        """`along_rows` transforms each of a filter's rows alone, so the weights grow less."""
        self.name = f"winograd_f{outputs}x{taps}" + "_rows" * along_rows
        self._forms = IDENTITY if along_rows else (outputs, taps), (outputs, taps)

    def usable(self, problem: Convolve, device: Target) -> bool:
        is_depthwise = problem.in_channels == problem.groups
        if problem.precision == "fp32-strict" or problem.call_weights or is_depthwise:
            return False
        (most_taps,) = device.library.figures("winograd_most_taps")
        return 1 < math.prod(problem.kernel) <= most_taps and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: Target) -> Sequence[Schedule]:
        if Cuts.of(self._forms, Layer.of(problem)) is None:
            return ()
        rows = Tile.of(device).rows
        schedules = (
            Schedule(2 * rows, 64, shared=False),
            Schedule(5 * rows, 32, shared=False),
            Schedule(11 * rows, 32, shared=True),
        )
        return _fitting(self._work(problem, it, device) for it in schedules)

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
        work = self._work(problem, variant, device)
        blocks = problem.groups * work.blocks
        source = blocks * work.source_cycles(device, problem.src)
        rest = blocks * (work.product_cycles(device) + work.destination_cycles(device, problem.dst))
        if variant.shared:
            busy = timing.seconds(device, source, blocks * work.source_parts)
            busy += timing.seconds(device, rest, blocks * work.parts)
        else:
            busy = timing.seconds(device, source + rest, blocks)
        return timing.with_weights(device, problem, busy, work.weight_bytes, work.blocks)

    def packing(self, problem: Convolve, variant: Schedule, device: Target) -> Hashable:
        return "winograd", self._work(problem, variant, device).cuts, problem.groups

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Schedule, device: Target
    ) -> list[Packed]:
        weight, bias = constants
        cuts, panel = self._work(problem, variant, device).cuts, Tile.of(device).panel
        channels, longest = weight.shape[1], longest_sum(weight, cuts)
        table = [(run.start * channels, len(run) * channels, longest) for run in terms(cuts)]
        return [
            pack_weights(weight, cuts, problem.groups, panel),
            pack_panels(bias[:, None], problem.groups, panel),
            np.array(table, np.int32),
            Borrowed(weight),
        ]

    def growth(self, problem: Convolve, variant: Schedule, device: Target) -> float:
        plain = math.prod(problem.weight_shape) * FLOAT
        return self._work(problem, variant, device).weight_bytes / plain

    def plan(self, problem: Convolve, variant: Schedule, device: Target) -> Recipe:
        work = self._work(problem, variant, device)
        shared_bytes = [work.shared_bytes] if variant.shared else []
        return recipe(device.threads, work.launches(problem, device), shared_bytes)

    def _work(self, problem: Convolve, schedule: Schedule, device: Target) -> Work:
        key = Layer.of(problem), self._forms, schedule, device.library, device.threads
        if (work := _WORKS.get(key)) is None:
            cuts = Cuts.of(self._forms, key[0])
            assert cuts is not None
            if len(_WORKS) > _MOST_WORKS:
                _WORKS.clear()
            work = _WORKS[key] = Work(problem, cuts, schedule, device)
        return work


def _fitting(works: Iterable[Work]) -> Sequence[Schedule]:
    """The schedules whose workspace is within bounds, and of equal ones only one."""
    distinct = {
        (work.blocks, work.chunk_panels, work.shared_bytes): work.schedule
        for work in works
        if work.workspace <= _MOST_WORKSPACE
    }
    return tuple(distinct.values())


WINOGRAD = (
    *(Winograd(*form) for form in FORMS),
    # In two dimensions the weights of a strided 3x3 layer grow 9 to 25 times.
    *(Winograd(*form, along_rows=True) for form in FORMS if form[1] == 2),
)
