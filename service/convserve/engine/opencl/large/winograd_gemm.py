"""Winograd for any kernel of up to seven taps a side, dilated or grouped, on the tiled GEMM."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.checks import Array, Pair
from convserve.engine.backend import cook_toom
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large import gemm
from convserve.engine.opencl.large.gemm import Gemm, Tile
from convserve.engine.opencl.large.occupancy import FEW_REGISTERS, Work, likeliest
from convserve.engine.opencl.large.options import (
    output_arguments,
    output_options,
    planar,
    sizes_of,
    variable_sizes,
)
from convserve.engine.opencl.runtime.launch import (
    BIAS,
    INPUT,
    OUTPUT,
    WEIGHT,
    Arguments,
    Launch,
    packed,
    scratch,
)
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target, Traits
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_MOST_POINTS = 8  # along one axis; more would need the points +-3, which lose two digits
# The transforms magnify a sum's error: F(6, 3) over 512 terms comes within a sixth of the limit.
_LONGEST_SUM = 256
_ITEMS = 128
_REFINEMENTS = 8
_MOST_SCRATCH_BYTES = 2**31  # of either transformed tensor
_PLAIN_FILTERS = packed(2)  # for outputs that are not finite
# The GEMM's own output is plain sums.
_PRODUCT_OPTIONS = {
    **dict.fromkeys(("SRC_LAYOUT", "DST_LAYOUT"), "NCHW"),
    **dict.fromkeys(("SRC_TYPE", "DST_TYPE"), "FLOAT32"),
    "RESIDUAL": "0",
    "ACTIVATION_FUNCTION": "F_identity",
    "KNOWN_ACTIVATION": "0, 0",
    "PARTIAL": "1",
    "SPLITS": "1",
}


class Variant(NamedTuple):
    outputs: Pair  # of a Winograd tile
    tile: Tile
    fixed: bool = False  # sizes are compiled in


def _points(problem: Convolve, outputs: Pair) -> Pair:
    return outputs[0] + problem.kernel[0] - 1, outputs[1] + problem.kernel[1] - 1


def _product_sizes(problem: Convolve, outputs: Pair) -> Sizes:
    """A grouped pointwise layer: a group for each point, and a pixel for each tile."""
    sizes = sizes_of(problem)
    down = ceil_div(sizes.out_height, outputs[0] * sizes.dilation_y) * sizes.dilation_y
    across = ceil_div(sizes.out_width, outputs[1] * sizes.dilation_x) * sizes.dilation_x
    tiles = round_up(sizes.images * down * across, 4)
    groups = math.prod(_points(problem, outputs)) * sizes.groups
    return Sizes(1, tiles, 1, tiles, 1, groups=groups, inputs=sizes.inputs, outputs=sizes.outputs)


def _workspace(product: Sizes) -> Pair:
    values = product.groups * product.pixels
    return 4 * values * product.inputs, 4 * values * product.outputs


def _output_tiles(problem: Convolve, point_counts: Sequence[int]) -> list[Pair]:
    """An axis with one tap is left as it is."""
    height, width = problem.kernel
    tiles = (
        (points + 1 - height if height > 1 else 1, points + 1 - width if width > 1 else 1)
        for points in point_counts
        if points > max(height, width)
    )
    return [
        it for it in tiles if max(_workspace(_product_sizes(problem, it))) < _MOST_SCRATCH_BYTES
    ]


def _general_output_tiles(problem: Convolve, traits: Traits) -> list[Pair]:
    tiles = _output_tiles(problem, (4, 6, _MOST_POINTS))
    return tiles if traits.large else tiles[:1]


def _transforms(problem: Convolve, outputs: Pair) -> list[cook_toom.Transforms]:
    return list(map(cook_toom.transforms, outputs, problem.kernel))


def _transform_options(problem: Convolve, variant: Variant, traits: Traits) -> dict[str, int | str]:
    variable = variable_sizes(variant.fixed, traits)
    options = output_options(problem, traits) | sizes_of(problem).options(variable)
    for axis, (source, _, destination) in zip(
        "YX", _transforms(problem, variant.outputs), strict=True
    ):
        options[f"IN_{axis}"], options[f"OUT_{axis}"] = len(source), len(destination)
        for name, matrix in ("SOURCE", source), ("DESTINATION", destination):
            options[f"{name}_{axis}"] = ", ".join(f"{float(n)}f" for row in matrix for n in row)
    return options | {"ITEMS": _ITEMS, "INPUT_TYPE": problem.src.dtype.upper()}


class WinogradGemm(Algorithm[Convolve, Variant, Target]):
    name = "winograd_gemm"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        suits = problem.stride == (1, 1) and problem.kernel != (1, 1)
        allowed = planar(problem) and problem.precision != "fp32-strict"
        return suits and allowed and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: Target) -> Sequence[Variant]:
        tiles = gemm.general_tiles(device.traits)
        outputs = _general_output_tiles(problem, device.traits)
        choices = ([Variant(it, tile) for tile in tiles] for it in outputs)
        return [
            best
            for choice in choices
            for best in likeliest(choice, lambda it: self.cost(problem, it, device), 1)
        ]

    def refinements(self, problem: Convolve, variant: Variant, device: Target) -> Sequence[Variant]:
        points = max(_points(problem, variant.outputs))
        choices = (
            Variant(outputs, tile, fixed=True)
            for outputs in _output_tiles(problem, (points - 1, points))
            for tile in gemm.all_tiles(sizes_of(problem), device.traits)
        )
        return likeliest(choices, lambda it: self.cost(problem, it, device), _REFINEMENTS)

    def cost(self, problem: Convolve, variant: Variant, device: Target) -> float:
        product = _product_sizes(problem, variant.outputs)
        points = product.groups // problem.groups
        weight_bytes = 4 * product.groups * product.inputs * product.outputs
        workspace = _workspace(product)
        costs, multiply = device.costs, Gemm(product, variant.tile, True, _LONGEST_SUM)
        stages = [multiply.work(sum(workspace) + weight_bytes, costs)]
        busy, registers = costs.transform_point * points, FEW_REGISTERS + points
        waiting = costs.transform_start_wait + costs.transform_point_wait * points
        for nbytes, tensor in zip(workspace, (problem.reads[0], problem.writes), strict=True):
            groups = ceil_div(nbytes, 4 * points * _ITEMS)
            stages.append(Work(groups, _ITEMS, registers, busy, waiting, nbytes + tensor.nbytes))
        return sum(stage.seconds(device, variant.fixed) for stage in stages)

    def packing(self, problem: Convolve, variant: Variant, device: Target) -> tuple[str, int, Pair]:
        return self.name, problem.groups, variant.outputs

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Variant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        sizes = sizes_of(problem)
        transformed = cook_toom.transform_weights(weight, *_transforms(problem, variant.outputs))
        banks = transformed.reshape(-1, 1, sizes.outputs, sizes.inputs)
        return [gemm.pack_weights(banks), bias, weight]

    def growth(self, problem: Convolve, variant: Variant, device: Target) -> float:
        sizes = sizes_of(problem)
        points = math.prod(_points(problem, variant.outputs))
        return gemm.padding_growth(sizes) * points / sizes.taps + 1

    def plan(self, problem: Convolve, variant: Variant, device: Target) -> Recipe:
        sizes, product = sizes_of(problem), _product_sizes(problem, variant.outputs)
        options = _transform_options(problem, variant, device.traits)
        epilogue = output_arguments(problem, device.traits)
        variable = variable_sizes(variant.fixed, device.traits)
        values = sizes.arguments(variable)
        rows, columns = _points(problem, variant.outputs)
        reading: Arguments = INPUT, *values, scratch(0)
        writing: Arguments = scratch(1), INPUT, _PLAIN_FILTERS, OUTPUT, *values, *epilogue
        source, destination = (
            Launch(
                file="large/winograd_transforms",
                function=f"transform_{end}",
                options=options,
                arguments=arguments,
                grid=(channels * product.pixels,),
                local=(_ITEMS,),
                stage=f"{end}_transform",
                operations=channels * product.pixels * rows * columns * (rows + columns),
            )
            for end, channels, arguments in (
                ("source", problem.in_channels, reading),
                ("destination", problem.out_channels, writing),
            )
        )
        counts = "height", "out_height", "groups", "inputs", "outputs"
        variable = tuple(it for it in variable if it in counts)
        multiply = Gemm(product, variant.tile, True, _LONGEST_SUM).launch(
            {**_PRODUCT_OPTIONS, **product.options(variable)},
            (scratch(0), WEIGHT, scratch(1), *product.arguments(variable), BIAS),
            device.costs,
        )
        return Recipe((source, multiply, destination), _workspace(product))
