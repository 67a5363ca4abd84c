"""Depthwise convolution in half arithmetic."""

import math
from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import LANES, is_halves
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.stencil.tiles import tile_boxes, tile_filters
from convserve.engine.cpu.target import Target
from convserve.ir.half_sums import LONGEST_SINGLE_RUN
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up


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
        return timing.seconds(device, cycles, tile_boxes(problem, variant, device)[1])

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: int, device: Target
    ) -> list[Array]:
        weight, bias = constants
        return [shared.as_halves(tile_filters(weight, bias, LANES))]

    def plan(self, problem: Convolve, variant: int, device: Target) -> Recipe:
        box, tasks = tile_boxes(problem, variant, device)
        fields = {**self._fields(problem), **box._asdict(), "pixels": variant}
        launch = device.library.launch("depthwise_fp16", fields, tasks, problem.operations)
        return recipe(device.threads, [launch])
