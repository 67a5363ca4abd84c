"""Depthwise convolution on NHWC."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large.occupancy import FEW_REGISTERS, MOST_REGISTERS, Work, likeliest
from convserve.engine.opencl.large.options import (
    FLOAT_TYPES,
    output_arguments,
    output_options,
    variable_sizes,
    window_options,
)
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, WEIGHT, Launch
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_ITEMS = 128
_REFINEMENTS = 6
# An item's row and sums are unrolled into registers, and its products into code.
_WIDEST_ROW, _MOST_PIXELS, _MOST_PRODUCTS = 16, 16, 1024
_TALLEST_WINDOW = 32


class Pixels(NamedTuple):
    """A work item's outputs."""

    rows: int
    columns: int
    fixed: bool = False  # sizes are compiled in


def _reach(sizes: Sizes, pixels: Pixels) -> tuple[int, int]:
    down = (pixels.rows - 1) * sizes.stride_y + (sizes.kernel_y - 1) * sizes.dilation_y
    across = (pixels.columns - 1) * sizes.stride_x + (sizes.kernel_x - 1) * sizes.dilation_x
    return down + 1, across + 1


def _holds(sizes: Sizes, pixels: Pixels) -> bool:
    (down, across), count = _reach(sizes, pixels), pixels.rows * pixels.columns
    window = down <= _TALLEST_WINDOW and across <= _WIDEST_ROW
    return window and count <= _MOST_PIXELS and count * sizes.taps <= _MOST_PRODUCTS


def _items(sizes: Sizes, pixels: Pixels) -> int:
    tiles = ceil_div(sizes.out_height, pixels.rows) * ceil_div(sizes.out_width, pixels.columns)
    return sizes.images * tiles * sizes.groups // 4


class DepthwiseNhwc(Algorithm[Convolve, Pixels, Target]):
    name = "depthwise_nhwc"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        forms, channels = (problem.src, problem.dst), problem.in_channels
        return (
            all(form.layout == "nhwc" and form.dtype in FLOAT_TYPES for form in forms)
            and channels == problem.groups == problem.out_channels
            and channels % 4 == 0
            and not problem.call_weights
            and device.traits.fits((_ITEMS,))
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[Pixels]:
        return [it for it in (Pixels(2, 4), Pixels(1, 2)) if _holds(Sizes.of(problem), it)]

    def refinements(self, problem: Convolve, variant: Pixels, device: Target) -> Sequence[Pixels]:
        shapes = (Pixels(*it, fixed=True) for it in product((1, 2, 4), (1, 2, 4, 7, 8)))
        held = (it for it in shapes if _holds(Sizes.of(problem), it))
        return likeliest(held, lambda it: self.cost(problem, it, device), _REFINEMENTS)

    def cost(self, problem: Convolve, variant: Pixels, device: Target) -> float:
        """With the stencil's coefficients, whose unit is a pair of cache lines for a work group."""
        sizes, costs = Sizes.of(problem), device.costs
        (down, across), sums = _reach(sizes, variant), 4 * variant.rows * variant.columns
        loads = 2 * (down * across * problem.src.itemsize + 4 * sizes.taps)
        stores = sums * problem.dst.itemsize / 4
        requests = costs.stencil_load * loads + costs.stencil_store * stores
        instructions = costs.stencil_start + sums * (sizes.taps + costs.stencil_epilogue)
        instructions += costs.depthwise_pixel * down * across
        waiting = costs.stencil_start_wait + costs.stencil_band_wait * math.sqrt(down)
        waiting += costs.stencil_instruction_wait * instructions
        registers = min(MOST_REGISTERS, FEW_REGISTERS + sums + 6 * across)
        groups, busy = ceil_div(_items(sizes, variant), _ITEMS), math.hypot(instructions, requests)
        work = Work(groups, _ITEMS, registers, busy, waiting, problem.moved_bytes)
        return work.seconds(device, variant.fixed)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Pixels, device: Target
    ) -> list[Array]:
        weight, bias = constants
        return [np.ascontiguousarray(weight.reshape(problem.groups, -1).T), bias]

    def plan(self, problem: Convolve, variant: Pixels, device: Target) -> Recipe:
        sizes, variable = Sizes.of(problem), variable_sizes(variant.fixed, device.traits)
        epilogue = output_arguments(problem, device.traits)
        launch = Launch(
            file="large/depthwise_nhwc",
            options={
                **output_options(problem, device.traits),
                **sizes.options(variable),
                **window_options(sizes),
                "ROWS": variant.rows,
                "COLUMNS": variant.columns,
                "ITEMS": _ITEMS,
            },
            arguments=(INPUT, WEIGHT, OUTPUT, *sizes.arguments(variable), *epilogue),
            grid=(_items(sizes, variant),),
            local=(_ITEMS,),
            stage="direct",
            operations=problem.operations,
        )
        return Recipe((launch,))
