"""Filters that are a column times a row, or a sum of a few such terms."""

import math
from collections.abc import Hashable, Sequence

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.filter import planes
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Launch, epilogue_arguments, packed
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div


def _items(problem: Convolve, group: int) -> int:
    images, channels, height, width = problem.output_shape
    return images * channels * ceil_div(height, 4) * ceil_div(width, group) * group


class LowRank(Algorithm[Convolve, int, Target]):
    """A variant is the work group's size."""

    name = "low_rank"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        fits = bool(self.variants(problem, device))
        return filters.is_low_rank(problem) and planes.is_unblocked(problem) and fits

    def variants(self, problem: Convolve, device: Target) -> list[int]:
        return [it for it in (64, 256) if device.traits.fits((it,))]

    def cost(self, problem: Convolve, variant: int, device: Target) -> float:
        (down, across), costs = problem.kernel, device.costs
        lines = ceil_div(across, variant) + (across - 1) / variant
        term = lines * ((down + 3) * costs.filter_load + 4 * down) + across * (
            4 + costs.filter_local
        )
        work = costs.item_start + problem.structure.rank * term + 4 * costs.filter_load
        items = _items(problem, variant)
        return device.seconds(
            2 * costs.low_rank_slowdown * work * items, problem.moved_bytes, items
        )

    def packing(self, problem: Convolve, variant: int, device: Target) -> Hashable:
        return self.name, filters.may_redo(problem)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: int, device: Target
    ) -> list[Array]:
        weight, bias = constants
        columns, rows = filters.terms(weight, problem.structure.rank)
        return [columns, bias, rows, *[weight] * filters.may_redo(problem)]

    def growth(self, problem: Convolve, variant: int, device: Target) -> float:
        return 1.0 + filters.may_redo(problem)

    def plan(self, problem: Convolve, variant: int, device: Target) -> Recipe:
        sizes, rank = Sizes.of(problem), problem.structure.rank
        weights = packed(0), packed(2), packed(3) if filters.may_redo(problem) else None
        launch = Launch(
            file="filter/low_rank",
            options=planes.options(problem, sizes, problem.activation) | {"ITEMS": variant},
            arguments=(
                INPUT,
                *weights,
                OUTPUT,
                rank,
                *planes.arguments(sizes),
                *epilogue_arguments(problem),
            ),
            grid=(_items(problem, variant),),
            local=(variant,),
            stage="separable",
            operations=2 * math.prod(problem.output_shape) * rank * sum(problem.kernel),
        )
        return Recipe((launch,))
