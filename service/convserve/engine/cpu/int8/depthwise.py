"""Depthwise convolution of codes."""

import math

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.int8.dots import Dot
from convserve.engine.cpu.int8.layer import Layer, Split, result_bytes, staging_cycles
from convserve.engine.cpu.target import Target
from convserve.ir.problems.quantised import QuantisedConvolve, Scaling
from convserve.ir.tensors import ceil_div, round_up


class Depthwise(Layer):
    stage = "compute"
    _sizes = 24, 64

    def __init__(self, dot: str, feature: str = "") -> None:
        kernel = f"int8_depthwise_{dot}"
        super().__init__(kernel.removesuffix("_widened"), kernel, feature)
        self._dot, self._in_bands = dot, dot != "widened"

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        fits = not (self._in_bands and problem.asymmetric)
        return problem.is_depthwise and fits and super().usable(problem, device)

    def _taps(self, problem: QuantisedConvolve) -> int:
        """With padding."""
        rows, columns = problem.kernel
        return round_up(rows, 4) * columns if self._in_bands else round_up(rows * columns, 2)

    def _words(self, problem: QuantisedConvolve, split: Split) -> int:
        """For each channel."""
        bands = ceil_div(problem.kernel[0], 4) if self._in_bands else 0
        return bands * split.rows * split.staged(problem)[1]

    def _task_bytes(self, problem: QuantisedConvolve, split: Split, device: Target) -> int:
        dot = Dot.of(self._dot, device)
        each = math.prod(split.staged(problem)) * dot.itemsize + 4 * self._words(problem, split)
        # The results are not read again soon, so they need not be in the first cache.
        return each * dot.panel + result_bytes(problem, split, device) // 8

    def _task_cycles(self, problem: QuantisedConvolve, split: Split, device: Target) -> float:
        dot, costs = Dot.of(self._dot, device), device.costs
        product: float = getattr(costs, f"int8_{self._dot}") * costs.int8_depthwise
        sums = round_up(split.pixels, 4) * self._taps(problem) * product
        vectors = (sums + self._words(problem, split) * costs.int8_stage) * dot.panel / device.lanes
        staging = staging_cycles(problem, split, dot.panel, device)
        return split.panels * (vectors + staging + costs.int8_task / 4)

    def _weight_bytes(self, problem: QuantisedConvolve, device: Target) -> int:
        dot = Dot.of(self._dot, device)
        return self._taps(problem) * round_up(problem.out_channels, dot.panel) * dot.itemsize

    def _pack_weights(
        self, scaling: Scaling, problem: QuantisedConvolve, device: Target
    ) -> tuple[Array, int]:
        dot, weight = Dot.of(self._dot, device), scaling.centred_weight[:, 0]
        if self._in_bands:
            weight = np.pad(weight, [(0, 0), (0, -problem.kernel[0] % 4), (0, 0)])
            weight = weight.reshape(len(weight), -1, 4, problem.kernel[1]).swapaxes(2, 3)
        order = dot._replace(group=4, step=4) if self._in_bands else dot._replace(group=1, step=2)
        return order.panels(weight.reshape(len(weight), -1)), dot.centre
