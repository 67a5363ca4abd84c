"""Depthwise convolution in half arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.blocking import Box, even_part, wanted_tasks
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import LANES, is_halves
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.target import Target
from convserve.ir.half_sums import LONGEST_SINGLE_RUN
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_ROW_VALUES = 1 << 14  # of a box's row, so that the rows under it stay in the cache
_BOX_PRODUCTS = 1 << 22


def _boxes(problem: Convolve, pixels: int, device: Target) -> tuple[Box, int]:
    images, channels, height, width = problem.output_shape
    columns = min(width, max(pixels, _ROW_VALUES // channels))
    bands = ceil_div(wanted_tasks(device), images * (width // columns))
    most = _BOX_PRODUCTS // (columns * channels * problem.fan_in)
    rows = even_part(height, min(most, ceil_div(height, bands)))
    return Box(rows, columns), images * (width // columns) * ceil_div(height, rows)


class HalfDepthwise(shared.HalfConvolution[int]):
    """A variant is the number of pixels in a tile."""

    name = "depthwise_fp16"

    def usable(self, problem: Convolve, device: Target) -> bool:
        own = problem.groups == problem.in_channels == problem.out_channels >= LANES
        accurate = problem.in_half and problem.fan_in <= LONGEST_SINGLE_RUN
        halves = is_halves(problem.src) and is_halves(problem.dst)
        return own and accurate and halves and super().usable(problem, device)

    def variants(self, problem: Convolve, device: Target) -> Sequence[int]:
        sizes, width = device.library.figures("depthwise_fp16_pixels"), problem.output_shape[3]
        return [it for it in sizes if it <= width][:3]

    def cost(self, problem: Convolve, variant: int, device: Target) -> float:
        (images, channels, height, width), costs = problem.output_shape, device.costs
        tiles, taps = images * height * round_up(width, variant) / variant, problem.kernel[1]
        loads = problem.kernel[0] * (min(problem.stride[1], taps) * (variant - 1) + 2 * taps)
        vector = variant * (problem.fan_in * costs.half_fma + costs.half_sum)
        vector += loads * costs.half_depthwise_load
        cycles = tiles * ceil_div(channels, LANES) * vector
        cycles += min(tiles, 3 * images * height) * loads * costs.half_depthwise_pointer
        values = math.prod(problem.output_shape)
        cycles += shared.function_cycles(device, problem.activation, values)
        return timing.seconds(device, cycles, _boxes(problem, variant, device)[1])

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: int, device: Target
    ) -> list[Array]:
        weight, bias = constants
        firsts = np.minimum(np.arange(0, len(bias), LANES), len(bias) - LANES)
        filters = np.column_stack([weight.reshape(len(bias), -1), bias])
        return [shared.as_halves(filters[np.add.outer(firsts, range(LANES))].transpose(0, 2, 1))]

    def plan(self, problem: Convolve, variant: int, device: Target) -> Recipe:
        box, tasks = _boxes(problem, variant, device)
        fields = {**self._fields(problem), **box._asdict(), "pixels": variant}
        launch = device.library.launch("depthwise_fp16", fields, tasks, problem.operations)
        return recipe(device.threads, [launch])
