"""Any layer as one GEMM over gathered pixels, split along its sum when there are few tiles."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large import gemm
from convserve.engine.opencl.large.gemm import Gemm, Tile
from convserve.engine.opencl.large.occupancy import FEW_REGISTERS, Work, likeliest
from convserve.engine.opencl.large.options import (
    longest_sum,
    output_arguments,
    output_options,
    planar,
    sizes_of,
    variable_sizes,
)
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    WEIGHT,
    Launch,
    scratch,
)
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_REFINEMENTS = 16
_MOST_SPLITS = 32
_JOIN_ITEMS = 256


class Variant(NamedTuple):
    tile: Tile
    splits: int = 1
    fixed: bool = False  # sizes are compiled in


def _gemm(problem: Convolve, variant: Variant) -> Gemm:
    sizes = sizes_of(problem)
    aligned = variant.fixed and sizes.plane % 4 == 0
    return Gemm(sizes, variant.tile, aligned, longest_sum(problem), variant.splits)


def _splits(problem: Convolve, tile: Tile, fixed: bool, device: Target) -> Iterator[Variant]:
    """No split, and those that give each compute unit one, two or four work groups."""
    yield Variant(tile, 1, fixed)
    whole = _gemm(problem, Variant(tile))
    for share in (1, 2, 4) if fixed else (2,):
        wanted = share * device.traits.compute_units // whole.groups
        if (splits := min(wanted, whole.units // 2, _MOST_SPLITS)) > 1:
            yield Variant(tile, splits, fixed)


class ImplicitGemm(Algorithm[Convolve, Variant, Target]):
    name = "implicit_gemm"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        return planar(problem) and bool(gemm.general_tiles(device.traits))

    def variants(self, problem: Convolve, device: Target) -> Sequence[Variant]:
        tiles = gemm.general_tiles(device.traits)
        return [variant for tile in tiles for variant in _splits(problem, tile, False, device)]

    def refinements(self, problem: Convolve, variant: Variant, device: Target) -> Sequence[Variant]:
        tiles = gemm.all_tiles(sizes_of(problem), device.traits)
        choices = (it for tile in tiles for it in _splits(problem, tile, True, device))
        return likeliest(choices, lambda it: self.cost(problem, it, device), _REFINEMENTS)

    def cost(self, problem: Convolve, variant: Variant, device: Target) -> float:
        moved = problem.moved_bytes + 4 * math.prod(problem.weight_shape)
        costs = device.costs
        seconds = _gemm(problem, variant).work(moved, costs).seconds(device, variant.fixed)
        if variant.splits > 1:
            elements = math.prod(problem.output_shape)
            groups, parts = ceil_div(elements, _JOIN_ITEMS), 4 * elements * variant.splits
            joining = Work(
                groups, _JOIN_ITEMS, FEW_REGISTERS, costs.join_group, costs.join_wait, parts
            )
            seconds += joining.seconds(device, fixed=True)
        return seconds

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Variant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        sizes = sizes_of(problem)
        by_group = weight.reshape(sizes.groups, sizes.outputs, sizes.inputs, sizes.taps)
        return [gemm.pack_weights(by_group.transpose(0, 3, 1, 2)), bias]

    def growth(self, problem: Convolve, variant: Variant, device: Target) -> float:
        return gemm.padding_growth(sizes_of(problem))

    def plan(self, problem: Convolve, variant: Variant, device: Target) -> Recipe:
        product, splits = _gemm(problem, variant), variant.splits
        sizes, epilogue = product.sizes, output_arguments(problem, device.traits)
        output = output_options(problem, device.traits)
        variable = variable_sizes(variant.fixed, device.traits)
        options = {**output, **sizes.options(variable), "PARTIAL": int(splits > 1), "SPLITS": 1}
        values = sizes.arguments(variable)
        if splits > 1:
            # The number of splits follows the image's size, so it is an argument too.
            parameters = f"{options['SIZE_PARAMETERS']} int splits,"
            options |= {"DST_TYPE": "FLOAT32", "SIZE_PARAMETERS": parameters, "SPLITS": "splits"}
            values += (splits,)
        arguments = INPUT, WEIGHT, scratch(0) if splits > 1 else OUTPUT, *values, *epilogue
        multiply = product.launch(options, arguments, device.costs)
        if splits == 1:
            return Recipe((multiply,))
        elements = math.prod(problem.output_shape)
        counts = splits, elements, problem.out_channels, sizes.plane
        join = Launch(
            file="large/join_splits",
            options=output,
            arguments=(scratch(0), OUTPUT, *counts, *epilogue),
            grid=(elements,),
            local=(_JOIN_ITEMS,),
            stage="reduce",
            operations=splits * elements,
        )
        return Recipe((multiply, join), (4 * splits * elements,))
