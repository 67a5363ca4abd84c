"""Depthwise layers on nhwc, a few pixels of a row at a time, as native/stencil/tiles.h does."""

from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.blocking import (
    LONGEST_STRICT_SUM,
    Box,
    cache_crowding,
    even_part,
    wanted_tasks,
)
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_ROW_VALUES = 1 << 14  # of a box's row, so that the rows under it stay in the cache
_BOX_PRODUCTS = 1 << 22


def tile_boxes(problem: Convolve, pixels: int, device: Target) -> tuple[Box, int]:
    """The least box, and the tasks."""
    images, channels, height, width = problem.output_shape
    columns = min(width, max(pixels, _ROW_VALUES // channels))
    bands = ceil_div(wanted_tasks(device), images * (width // columns))
    most = _BOX_PRODUCTS // (columns * channels * problem.fan_in)
    rows = even_part(height, min(most, ceil_div(height, bands)))
    return Box(rows, columns), images * (width // columns) * ceil_div(height, rows)


def tile_filters(weight: Array, bias: Array, lanes: int) -> Array:
    """[vector of channels][each tap, then the bias][lane]. The last overlaps the one before."""
    firsts = np.minimum(np.arange(0, len(bias), lanes), len(bias) - lanes)
    filters = np.column_stack([weight.reshape(len(bias), -1), bias])
    return filters[np.add.outer(firsts, range(lanes))].transpose(0, 2, 1)


class NhwcDepthwise(Algorithm[Convolve, int, Target]):
    """A variant is the number of pixels in a tile."""

    name = "depthwise_nhwc"
    solves = Convolve
    dtypes = ("float32",)
    takes_pitched = True

    def usable(self, problem: Convolve, device: Target) -> bool:
        return (
            problem.groups == problem.in_channels == problem.out_channels >= device.lanes
            and problem.src.layout == problem.dst.layout == "nhwc"
            and problem.fan_in <= LONGEST_STRICT_SUM // 4
            and not problem.call_weights
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[int]:
        sizes = device.library.figures("depthwise_nhwc_pixels")
        return [it for it in sizes if it <= problem.output_shape[3]]

    def cost(self, problem: Convolve, variant: int, device: Target) -> float:
        (images, channels, height, width), costs = problem.output_shape, device.costs
        taps, step = problem.kernel[1], problem.stride[1]
        if (taps, step) not in device.library.table("depthwise_nhwc_lines", 2) or problem.dilation[
            1
        ] > 1:
            taps = step = 1
        lines = problem.fan_in // taps
        inputs = lines * ((variant - 1) * step + taps)
        vector = variant * problem.fan_in * costs.fma + (inputs + problem.fan_in) * costs.tile_load
        crowding = cache_crowding(problem, inputs + variant)
        # A short tile uses a whole line at once, so it loses less when lines are pushed out.
        vector *= (
            crowding
            if variant == device.library.figures("depthwise_nhwc_pixels")[0]
            else crowding**0.5
        )
        tiles = images * height * ceil_div(width, variant)
        cycles = tiles * (ceil_div(channels, device.lanes) * vector + costs.stencil_tile * 4)
        cycles += min(tiles, 3 * images * height) * inputs * costs.tile_pointer
        cycles += problem.moved_bytes * costs.stencil_byte + timing.activation_cycles(
            device, problem
        )
        return timing.seconds(device, cycles, tile_boxes(problem, variant, device)[1])

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: int, device: Target
    ) -> list[Array]:
        weight, bias = constants
        return [tile_filters(weight, bias, device.lanes)]

    def plan(self, problem: Convolve, variant: int, device: Target) -> Recipe:
        box, tasks = tile_boxes(problem, variant, device)
        fields = {**arguments.convolution(problem), **box._asdict()}
        fields |= {"weight": packed(0), "pixels": variant}
        launch = device.library.launch(self.name, fields, tasks, problem.operations)
        return recipe(device.threads, [launch])
