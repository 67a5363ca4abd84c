"""int8 convolutions."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.int8 import pack_scaling
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Arguments, Launch, Options, packed
from convserve.engine.opencl.traits import Target, Traits
from convserve.ir.problems.quantised import QuantisedConvolve, Scaling
from convserve.ir.problems.window import BORDERS
from convserve.ir.tensors import Tensor, ceil_div, round_up

_EXTENSIONS = {
    "cl_arm_integer_dot_product_accumulate_int8": "ARM_ACCUMULATE",
    "cl_arm_integer_dot_product_int8": "ARM",
    "cl_khr_integer_dot_product": "KHRONOS",
}
_GROUP_SIZE = 64
# In fp32 multiply-adds: four products by an instruction and without one, and loading a vector.
_DOT_COST, _PORTABLE_DOT_COST, _LOAD_COST = 1, 8, 4


def dot_instruction(traits: Traits) -> str:
    """As kernels/int8/dot.cl names it."""
    if traits.compute_capability >= (6, 1):
        return "DP4A"
    return next((it for name, it in _EXTENSIONS.items() if name in traits.extensions), "PORTABLE")


def channel_first_group(blocks: int) -> tuple[int, int]:
    """A work group whose items read neighbouring channels."""
    across = min(16, 1 << (blocks - 1).bit_length())
    return across, _GROUP_SIZE // across


def _aligned(tensor: Tensor, groups: int, count: int) -> bool:
    return tensor.form.layout == "nhwc" and tensor.shape[1] // groups % count == 0


class Tile(NamedTuple):
    pixels: int
    blocks: int  # of four channels


class _Layer(Algorithm[QuantisedConvolve, Tile, Target]):
    solves = QuantisedConvolve
    dtypes = ("uint8", "float32")
    takes_quantised = True

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        typed = problem.writes.quantisation or problem.dst.dtype == "float32"
        return bool(typed) and not problem.dst.is_blocked

    def _grid(self, problem: QuantisedConvolve, tile: Tile, groups: int) -> tuple[int, int, int]:
        pixels = math.prod(problem.output_shape) // problem.out_channels
        blocks = ceil_div(problem.out_channels // groups, 4 * tile.blocks)
        return blocks, ceil_div(pixels, tile.pixels), groups

    def _words(self, problem: QuantisedConvolve, groups: int) -> int:
        return next((n for n in (4, 1) if _aligned(problem.reads[0], groups, 4 * n)), 0)

    def _seconds(
        self, problem: QuantisedConvolve, grid: Sequence[int], each: float, device: Target
    ) -> float:
        """`each` is a work item's multiply-adds."""
        scattered = sum(it.layout != "nhwc" for it in (problem.src, problem.dst))
        moved = problem.moved_bytes * (1 + scattered) + problem.fan_in * problem.out_channels
        items = math.prod(grid)
        return device.seconds(2 * items * (each + device.costs.item_start), moved, items)

    def _recipe(
        self, file: str, problem: QuantisedConvolve, tile: Tile, groups: int, options: Options
    ) -> Recipe:
        x, y, grid = problem.reads[0], problem.writes, self._grid(problem, tile, groups)
        tensors: Arguments = INPUT, *x.strides, OUTPUT, *y.strides, *map(packed, range(1, 6))
        arguments: Arguments = (
            packed(0),
            *tensors,
            *(x.shape[0], groups, x.shape[1] // groups, y.shape[1] // groups),
            *(*problem.along(0), *problem.along(1), BORDERS.index(problem.padding_mode)),
        )
        launch = Launch(
            file=f"int8/{file}",
            options={
                "MAPPED": problem.mapped,
                "REAL": y.is_real,
                "DENSE_DST": _aligned(y, groups, 4),
                "WORDS": self._words(problem, groups),
                **options,
            },
            arguments=arguments,
            grid=grid,
            local=channel_first_group(grid[0]),
            stage="compute",
            operations=problem.operations,
        )
        return Recipe((launch,))


class Convolve(_Layer):
    name = "int8_direct"

    def variants(self, problem: QuantisedConvolve, device: Target) -> Sequence[Tile]:
        return [Tile(4, 2), Tile(4, 1), Tile(1, 1)]

    def cost(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> float:
        dot = _PORTABLE_DOT_COST if dot_instruction(device.traits) == "PORTABLE" else _DOT_COST
        pixels, blocks = variant
        loads = blocks + pixels / (self._words(problem, problem.groups) or 1 / 4)
        word = pixels * blocks * 4 * dot + loads * _LOAD_COST
        words = ceil_div(problem.in_channels // problem.groups, 4)
        each = math.prod(problem.kernel) * (words * word + pixels * device.costs.tile_address)
        return self._seconds(problem, self._grid(problem, variant, problem.groups), each, device)

    def packing(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> Hashable:
        return self.name, variant.blocks

    def growth(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> float:
        inputs, outputs = (n // problem.groups for n in (problem.in_channels, problem.out_channels))
        return round_up(inputs, 4) * round_up(outputs, 4 * variant.blocks) / (inputs * outputs)

    def pack(
        self, constants: Sequence[Array], problem: QuantisedConvolve, variant: Tile, device: Target
    ) -> list[Array]:
        weight, groups, block = constants[0], problem.groups, 4 * variant.blocks
        filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        spare = [(0, 0), (0, -filters.shape[1] % block), (0, -filters.shape[2] % 4), (0, 0)]
        words = np.ascontiguousarray(np.pad(filters, spare).transpose(0, 3, 1, 2)).view(np.uint32)
        return [
            np.ascontiguousarray(words.swapaxes(2, 3)),
            *pack_scaling(constants, 128, groups, block),
        ]

    def plan(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> Recipe:
        options: Options = {
            "PIXELS": variant.pixels,
            "BLOCKS": variant.blocks,
            "ASYMMETRIC": problem.asymmetric,
            "DOT": dot_instruction(device.traits),
        }
        return self._recipe("convolve", problem, variant, problem.groups, options)


class Depthwise(_Layer):
    name = "int8_depthwise"

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        return problem.is_depthwise and super().usable(problem, device)

    def variants(self, problem: QuantisedConvolve, device: Target) -> Sequence[Tile]:
        return [Tile(1, 1)]

    def cost(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> float:
        loads = 2 if self._words(problem, 1) else 5
        tap = _PORTABLE_DOT_COST + loads * _LOAD_COST + device.costs.tile_address
        return self._seconds(problem, self._grid(problem, variant, 1), problem.fan_in * tap, device)

    def growth(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> float:
        return 2 * round_up(problem.out_channels, 4) / problem.out_channels

    def pack(
        self, constants: Sequence[Array], problem: QuantisedConvolve, variant: Tile, device: Target
    ) -> list[Array]:
        taps = Scaling(*constants[:5]).centred_weight.reshape(problem.out_channels, -1).T
        weights = np.ascontiguousarray(np.pad(taps, [(0, 0), (0, -problem.out_channels % 4)]))
        return [weights, *pack_scaling(constants, None, 1, 4)]

    def plan(self, problem: QuantisedConvolve, variant: Tile, device: Target) -> Recipe:
        return self._recipe("depthwise", problem, variant, 1, {})
