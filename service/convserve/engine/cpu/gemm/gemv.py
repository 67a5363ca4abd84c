"""A 1x1 layer as a matrix times each pixel: classifiers' heads, and squeeze-and-excite gates."""

import math
from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.resource import Packed, in_place
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.tile import FLOAT
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_LONGEST_STRICT_SUM, _LONGEST_SUM = 128, 4096  # in one lane
_TASK_WEIGHTS = 1 << 15
_ROW_CYCLES = 8  # to start a filter and join its lanes


def _chunk(problem: Convolve, device: Target) -> int:
    """The output channels in a task."""
    return round_up(ceil_div(_TASK_WEIGHTS, problem.fan_in), device.lanes)


class Gemv(Algorithm[Convolve, None, Target]):
    """Vectors run along a filter, so the weights need no packed copy."""

    name = "gemv"
    solves = Convolve
    takes_pitched = True

    def usable(self, problem: Convolve, device: Target) -> bool:
        longest = _LONGEST_STRICT_SUM if problem.precision == "fp32-strict" else _LONGEST_SUM
        return (
            problem.is_pointwise
            and problem.groups == 1
            and problem.src.dtype == "float32"
            and problem.reads[0].strides[1] == problem.writes.strides[1] == 1
            and problem.fan_in <= longest * device.lanes
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: Convolve, variant: None, device: Target) -> float:
        costs, tasks = device.costs, ceil_div(problem.out_channels, _chunk(problem, device))
        row = ceil_div(problem.fan_in, device.lanes) * 2 * costs.fma + _ROW_CYCLES
        busy = timing.seconds(device, math.prod(problem.output_shape) * row, tasks)
        pixels = math.prod(problem.output_shape) // problem.out_channels
        nbytes = math.prod(problem.weight_shape) * FLOAT
        # A packed copy would be as slow to fetch, and take memory besides.
        return 0.99 * timing.with_weights(device, problem, busy, nbytes, pixels)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: None, device: Target
    ) -> list[Packed]:
        return list(map(in_place, constants))

    def plan(self, problem: Convolve, variant: None, device: Target) -> Recipe:
        problem, chunk = problem.flattened(), _chunk(problem, device)
        fields = {**arguments.convolution(problem), **arguments.weights(problem), "chunk": chunk}
        tasks = ceil_div(problem.out_channels, chunk)
        launch = device.library.launch("gemv", fields, tasks, problem.operations, "gemm")
        return recipe(device.threads, [launch])
