"""Exact Winograd in 16-bit products. It pays where there is no 8-bit dot product."""

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.int8.dots import Dot
from convserve.engine.cpu.int8.layer import Layer, Split, result_bytes, staging_cycles
from convserve.engine.cpu.target import Target
from convserve.ir.problems.quantised import QuantisedConvolve, Scaling
from convserve.ir.tensors import ceil_div, round_up

# The filters' matrices, scaled as native/int8/winograd.cpp says.
_MATRICES = {
    2: [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
    4: [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
}
_DEEPEST = 1820  # channels for which the sums of F(2, 3) stay under 2^29, whatever the weights


class Winograd(Layer):
    _sizes = 96, 256, 512

    def __init__(self, side: int) -> None:
        super().__init__(f"int8_winograd_{side}", f"int8_winograd_{side}")
        self._unit, self._points = side, (side + 2) ** 2

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        window = problem.kernel, problem.stride, problem.dilation, problem.groups
        exact = problem.short_sums or (self._unit == 2 and problem.in_channels <= _DEEPEST)
        return window == ((3, 3), (1, 1), (1, 1), 1) and exact and super().usable(problem, device)

    def _task_bytes(self, problem: QuantisedConvolve, split: Split, device: Target) -> int:
        dot, (rows, columns) = Dot.of("widened", device), split.staged(problem)
        points = split.pixels // self._unit**2 * self._points
        staged = 2 * (rows * columns + points) * round_up(problem.in_channels, 2 * device.lanes)
        return staged + 4 * points * dot.panel + result_bytes(problem, split, device)

    def _task_cycles(self, problem: QuantisedConvolve, split: Split, device: Target) -> float:
        dot, costs, channels = Dot.of("widened", device), device.costs, problem.in_channels
        tiles = split.pixels // self._unit**2
        source = ceil_div(channels, 2 * device.lanes) * costs.int8_winograd_source
        destination = split.panels * dot.panel / device.lanes * costs.int8_winograd_destination
        products = dot.cycles(device, tiles, split.panels, round_up(channels, dot.step), 0)
        transforms = tiles * (source + destination)
        return staging_cycles(problem, split, channels, device) + self._points * (
            products + transforms
        )

    def _weight_bytes(self, problem: QuantisedConvolve, device: Target) -> int:
        dot = Dot.of("widened", device)
        depth = round_up(problem.in_channels, dot.step)
        return 2 * self._points * depth * round_up(problem.out_channels, dot.panel)

    def _pack_weights(
        self, scaling: Scaling, problem: QuantisedConvolve, device: Target
    ) -> tuple[Array, int]:
        dot, matrix = Dot.of("widened", device), np.array(_MATRICES[self._unit], np.float32)
        both, weight = np.kron(matrix, matrix), scaling.centred_weight
        # A panel at a time, so that the floats stay in the cache.
        parts = (weight[at : at + dot.panel] for at in range(0, len(weight), dot.panel))
        points = (
            (both @ it.reshape(-1, 9).T.astype(np.float32)).reshape(self._points, len(it), -1)
            for it in parts
        )
        return np.stack([dot.panels(it) for it in points]), dot.centre
