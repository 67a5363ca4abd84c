"""The implicit GEMM in half arithmetic, on Arm processors that have it."""

import math
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.implicit import Blocking, Gemm, Split
from convserve.engine.cpu.gemm.packing import pack_panels
from convserve.engine.cpu.gemm.tile import Tile, product_cycles
from convserve.engine.cpu.runtime.launch import packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up
from convserve.model.precision import TOLERANCES

_RUN_COUNTS = (6, 3, 2)  # each divides a block
_ROUNDING = 2.0**-11
# A single run rounds a term at most ten times, which leaves this much of the contract for
# the float sum that gathers the runs.
_MOST_FAN_IN = 8192
_ERROR_BUDGET = TOLERANCES["fp16"].share_of_scale - 1e-4
_GAIN_EXPONENT = 13  # a filter's sum of |w| stays under 2^13, so a sum of products fits a half


def safe_runs(exact: Array, halves: Array, length: int) -> int:
    """The most runs that may be added in halves with the contract kept on every input.

    Both arrays are [filter, depth], in the kernel's order. Each rounding of a partial sum costs
    at most `_ROUNDING` of the terms in it, so a term's cost grows with the roundings after it.
    """
    sizes = np.abs(exact)
    allowed = _ERROR_BUDGET * sizes.sum(axis=1).max()
    stored = np.abs(halves - exact).sum(axis=1)
    run, place = np.divmod(np.arange(exact.shape[1]), length)
    for runs in _RUN_COUNTS:
        # Once as an input, then to the end of its run, then as runs are added.
        roundings = 1 + (length - place) + (runs - np.maximum(run % runs, 1))
        if (stored + _ROUNDING * (sizes @ roundings.astype(np.float32))).max() <= allowed:
            return runs
    return 1


class HalfGemm(Gemm):
    name = "gemm_fp16"
    requires = frozenset({"fp16"})

    def usable(self, problem: Convolve, device: Target) -> bool:
        fixed_weights = not problem.call_weights
        return problem.precision == "fp16" and fixed_weights and problem.fan_in <= _MOST_FAN_IN

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, tile = Split.of(problem, variant, device), Tile.of(device)
        (run, block), costs = device.library.figures("gemm_fp16_runs"), device.costs
        depth, tasks = problem.fan_in, split.tasks(problem)
        # In vector instructions: a run takes one more than its length, and gathering about eight.
        vectors = round_up(split.pixels, tile.rows) * round_up(split.outputs, tile.panel) / 8
        instructions = (run + 1) * ceil_div(depth, run) + 8 * ceil_div(depth, run * _RUN_COUNTS[0])
        narrowing = (
            depth * costs.half_narrow_value + ceil_div(depth, block) * costs.half_narrow_block
        )
        cycles = split.pixels * narrowing + vectors * instructions * costs.fma
        cycles -= product_cycles(device, split.pixels, split.outputs, depth)
        saved = timing.seconds(device, 0, tasks) - timing.seconds(device, cycles * tasks, tasks)
        return super().cost(problem, variant, device) - saved

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Array]:
        weight, bias = constants
        filters = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        gain = np.abs(filters).sum(axis=1, dtype=np.float64).max()
        exponent = math.frexp(gain)[1] - _GAIN_EXPONENT
        run = device.library.figures("gemm_fp16_runs")[0]
        scaled = np.ldexp(np.pad(filters, [(0, 0), (0, -problem.fan_in % run)]), -exponent)
        halves = scaled.astype(np.float16)
        scaling = np.array([2.0**exponent, safe_runs(scaled, halves, run)], np.float32)
        panel = Tile.of(device).panel
        panels = pack_panels(halves, problem.groups, panel).astype(np.float16)
        return [panels, pack_panels(bias[:, None], problem.groups, panel), scaling]

    def growth(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        padding = (
            round_up(problem.fan_in, device.library.figures("gemm_fp16_runs")[0]) / problem.fan_in
        )
        return super().growth(problem, variant, device) * padding / 2

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem, split = problem.flattened(), Split.of(problem, variant, device)
        launch = device.library.launch(
            "gemm_fp16",
            {"gemm": split._replace(stages=True).arguments(problem), "scaling": packed(2)},
            split.tasks(problem),
            problem.operations,
            "gemm",
            split.detail(problem),
        )
        return recipe(device.threads, [launch])
