"""Any int8 convolution, as a product of staged pixels and weights."""

import math

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.int8.dots import Dot
from convserve.engine.cpu.int8.layer import Layer, Split, panel_of, result_bytes, staging_cycles
from convserve.engine.cpu.target import Target
from convserve.ir.problems.quantised import QuantisedConvolve, Scaling
from convserve.ir.tensors import round_up

_LEAST_WEIGHTS_TO_SKIP = 8192  # of a group; with fewer, sorting the pixels costs what it saves


class Gemm(Layer):
    _sizes = 32, 96, 256

    def __init__(self, dot: str, feature: str = "") -> None:
        super().__init__(f"int8_gemm_{dot}".removesuffix("_widened"), f"int8_gemm_{dot}", feature)
        self._dot = dot

    def _leaves_zeros(self, problem: QuantisedConvolve, device: Target) -> bool:
        return problem.asymmetric and Dot.of(self._dot, device).itemsize == 1

    def _skips_edges(self, problem: QuantisedConvolve, device: Target) -> bool:
        padded = any(problem.pads) and problem.padding_mode == "zeros" and problem.kernel != (1, 1)
        plain = problem.dilation[1] == 1 and not self._leaves_zeros(problem, device)
        pays = problem.fan_in * problem.out_channels >= _LEAST_WEIGHTS_TO_SKIP * problem.groups
        return padded and plain and pays and not Dot.of(self._dot, device).unfolds

    def _unfolds(self, problem: QuantisedConvolve, device: Target) -> bool:
        """Whether windows are copied out of the patch."""
        dot = Dot.of(self._dot, device)
        channels = problem.in_channels // self._groups(problem, device)
        in_blocks = problem.stride == (1, 1) and channels % dot.step == 0
        return bool(dot.unfolds) and problem.kernel != (1, 1) and not in_blocks

    def _groups(self, problem: QuantisedConvolve, device: Target) -> int:
        """Narrow groups are joined to fill a panel, with weights of zero between them."""
        most = panel_of(device) * problem.groups // problem.out_channels
        if self._leaves_zeros(problem, device):
            return problem.groups
        joined = max(n for n in range(1, max(most, 1) + 1) if problem.groups % n == 0)
        return problem.groups // joined

    def _depth(self, problem: QuantisedConvolve, device: Target) -> tuple[int, int]:
        """With padding; and the runs that it is made of."""
        dot, taps = Dot.of(self._dot, device), math.prod(problem.kernel)
        runs = 1 if dot.unfolds else problem.kernel[0] if problem.dilation[1] == 1 else taps
        length = problem.in_channels // self._groups(problem, device) * taps // runs
        return runs * round_up(length, dot.step), runs

    def _task_bytes(self, problem: QuantisedConvolve, split: Split, device: Target) -> int:
        dot, channels = (
            Dot.of(self._dot, device),
            problem.in_channels // self._groups(problem, device),
        )
        windows = split.pixels * self._depth(problem, device)[0] * self._unfolds(problem, device)
        patch = math.prod(split.staged(problem)) * channels * dot.itemsize
        return patch + windows + result_bytes(problem, split, device)

    def _task_cycles(self, problem: QuantisedConvolve, split: Split, device: Target) -> float:
        dot, (depth, runs) = Dot.of(self._dot, device), self._depth(problem, device)
        channels = problem.in_channels // self._groups(problem, device)
        cycles = staging_cycles(problem, split, channels, device)
        if self._unfolds(problem, device):
            moves = problem.kernel[0] + depth / (4 * device.lanes)
            cycles += split.pixels * moves * device.costs.staged_copy
        panels = split.panels + self._leaves_zeros(problem, device)
        return cycles + dot.cycles(device, split.pixels, panels, depth, runs)

    def _weight_bytes(self, problem: QuantisedConvolve, device: Target) -> int:
        dot = Dot.of(self._dot, device)
        panels = self._groups(problem, device) * self._panels(problem, device)
        return panels * dot.panel * self._depth(problem, device)[0] * dot.itemsize

    def _pack_weights(
        self, scaling: Scaling, problem: QuantisedConvolve, device: Target
    ) -> tuple[Array, int]:
        dot, groups = Dot.of(self._dot, device), self._groups(problem, device)
        runs, joined = self._depth(problem, device)[1], problem.groups // groups
        weight = (
            scaling.centred_weight if problem.asymmetric and dot.itemsize > 1 else scaling.weight
        )
        filters = weight.transpose(0, 2, 3, 1)
        if joined > 1:
            own = np.arange(len(weight)) * problem.groups // len(weight) % joined
            mask = own[:, None] == np.arange(joined)
            filters = filters[:, :, :, None] * mask[:, None, None, :, None]

        def panels(filters: Array, groups: int) -> Array:
            split = filters.reshape(len(filters), runs, -1)
            padded = np.pad(split, [(0, 0), (0, 0), (0, -split.shape[2] % dot.step)])
            return dot.panels(padded.reshape(groups, len(filters) // groups, -1)).ravel()

        packed = panels(filters, groups)
        if self._leaves_zeros(problem, device):
            ones = np.ones((dot.panel, problem.fan_in), np.int8)
            packed = np.concatenate([packed, panels(ones, 1)])
        return np.pad(packed, (0, 64 // dot.itemsize)), dot.centre
