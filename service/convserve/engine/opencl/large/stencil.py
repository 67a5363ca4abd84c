"""Direct convolution on NCHW planes, for depthwise, grouped and few-channel layers."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large.occupancy import FEW_REGISTERS, MOST_REGISTERS, Work, likeliest
from convserve.engine.opencl.large.options import (
    longest_sum,
    output_arguments,
    output_options,
    planar,
    sizes_of,
    variable_sizes,
    window_options,
)
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, WEIGHT, Launch
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_ITEMS = 128
_REFINEMENTS = 12
# An item's window and sums are unrolled into registers, and its products into code.
_MOST_WINDOW, _MOST_SUMS, _MOST_PRODUCTS = 128, 64, 2048
_MOST_INPUTS = 16  # with more, the GEMM's shared tiles always win


class Block(NamedTuple):
    """A work item's outputs."""

    channels: int
    rows: int
    columns: int
    fixed: bool = False  # sizes are compiled in

    @property
    def sums(self) -> int:
        return self.channels * self.rows * self.columns


class _Geometry(NamedTuple):
    sizes: Sizes
    block: Block

    @property
    def load_width(self) -> int:
        sizes, block = self
        aligned = sizes.width % 4 == 0 and block.columns * sizes.stride_x % 4 == 0
        return 4 if block.fixed and aligned and sizes.padding_mode == 0 else 1

    @property
    def store_width(self) -> int:
        sizes, block = self
        return 4 if block.fixed and sizes.out_width % 4 == block.columns % 4 == 0 else 1

    @property
    def lead(self) -> int:
        return -self.sizes.left % self.load_width

    def window(self, band: int) -> int:
        sizes, block = self
        rows = (block.rows - 1) * sizes.stride_y + (band - 1) * sizes.dilation_y + 1
        reach = (block.columns - 1) * sizes.stride_x + (sizes.kernel_x - 1) * sizes.dilation_x + 1
        return rows * round_up(self.lead + reach, self.load_width)

    def holds(self, band: int) -> bool:
        products = self.block.sums * band * self.sizes.kernel_x
        return self.window(band) <= _MOST_WINDOW and products <= _MOST_PRODUCTS

    @property
    def band(self) -> int:
        return self.sizes.kernel_y if self.holds(self.sizes.kernel_y) else 1

    @property
    def items(self) -> int:
        sizes, block = self
        tiles = ceil_div(sizes.out_height, block.rows) * ceil_div(sizes.out_width, block.columns)
        return sizes.images * sizes.groups * ceil_div(sizes.outputs, block.channels) * tiles


def _channel_blocks(sizes: Sizes) -> list[int]:
    return [count for count in (1, 2, 4, 8, 16) if count < 2 * sizes.outputs]


class Stencil(Algorithm[Convolve, Block, Target]):
    name = "stencil"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        short = problem.weight_shape[1] <= _MOST_INPUTS and problem.fan_in <= longest_sum(problem)
        fits = device.traits.fits((_ITEMS,))
        return planar(problem) and short and fits and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: Target) -> Sequence[Block]:
        sizes = sizes_of(problem)
        most_channels, most_rows = (8, 4) if device.traits.large else (2, 2)
        channels = min(most_channels, _channel_blocks(sizes)[-1])
        blocks = (Block(channels, rows, 1) for rows in (most_rows, 1))
        return [block for block in blocks if _Geometry(sizes, block).holds(1)][:1]

    def refinements(self, problem: Convolve, variant: Block, device: Target) -> Sequence[Block]:
        sizes = sizes_of(problem)
        shapes = product(_channel_blocks(sizes)[-3:], (1, 2, 4, 7, 8), (1, 2, 4, 8))
        blocks = (Block(*shape, fixed=True) for shape in shapes)
        held = (it for it in blocks if it.sums <= _MOST_SUMS and _Geometry(sizes, it).holds(1))
        return likeliest(held, lambda it: self.cost(problem, it, device), _REFINEMENTS)

    def cost(self, problem: Convolve, variant: Block, device: Target) -> float:
        sizes, costs = sizes_of(problem), device.costs
        geometry = _Geometry(sizes, variant)
        bands = sizes.inputs * sizes.kernel_y // geometry.band
        window = geometry.window(geometry.band)
        # A scalar access takes as many cache lines as its items lie floats apart.
        apart = variant.columns * sizes.stride_x
        loads = bands * window * (1 + apart) / geometry.load_width
        stores = variant.sums * variant.columns / geometry.store_width
        weights = problem.fan_in * variant.channels
        requests = costs.stencil_load * loads + costs.stencil_store * stores
        requests += costs.stencil_weight * weights
        instructions = costs.stencil_start + variant.sums * (
            problem.fan_in + costs.stencil_epilogue
        )
        busy = math.hypot(instructions, requests)
        waiting = costs.stencil_start_wait + costs.stencil_band_wait * bands
        waiting += costs.stencil_instruction_wait * instructions
        registers = min(MOST_REGISTERS, FEW_REGISTERS + variant.sums + window // 2)
        groups = ceil_div(geometry.items, _ITEMS)
        work = Work(groups, _ITEMS, registers, busy, waiting, problem.moved_bytes)
        return work.seconds(device, variant.fixed)

    def packing(self, problem: Convolve, variant: Block, device: Target) -> tuple[str, int, int]:
        return self.name, problem.groups, variant.channels

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Block, device: Target
    ) -> list[Array]:
        weight, bias = constants
        filters = weight.reshape(problem.groups, -1, problem.fan_in)
        filters = np.pad(filters, [(0, 0), (0, -filters.shape[1] % variant.channels), (0, 0)])
        blocks = filters.reshape(-1, variant.channels, problem.fan_in)
        return [np.ascontiguousarray(blocks.swapaxes(1, 2)), bias]

    def growth(self, problem: Convolve, variant: Block, device: Target) -> float:
        outputs = problem.out_channels // problem.groups
        return round_up(outputs, variant.channels) / outputs

    def plan(self, problem: Convolve, variant: Block, device: Target) -> Recipe:
        sizes = sizes_of(problem)
        geometry = _Geometry(sizes, variant)
        variable = variable_sizes(variant.fixed, device.traits)
        launch = Launch(
            file="large/stencil",
            options={
                **output_options(problem, device.traits),
                **sizes.options(variable),
                **window_options(sizes),
                "CHANNELS": variant.channels,
                "ROWS": variant.rows,
                "COLUMNS": variant.columns,
                "ITEMS": _ITEMS,
                "BAND": geometry.band,
                "LOAD_WIDTH": geometry.load_width,
                "STORE_WIDTH": geometry.store_width,
                "LEAD": geometry.lead,
            },
            arguments=(
                INPUT,
                WEIGHT,
                OUTPUT,
                *sizes.arguments(variable),
                *output_arguments(problem, device.traits),
            ),
            grid=(geometry.items,),
            local=(_ITEMS,),
            stage="direct",
            operations=problem.operations,
        )
        return Recipe((launch,))
