"""The implicit GEMM in half arithmetic, on Arm processors that have it."""

import ctypes
import math
import sys
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import cost
from convserve.engine.cpu.gemm.implicit import Blocking, Gemm, Split
from convserve.engine.cpu.gemm.packing import pack_panels
from convserve.engine.cpu.gemm.tile import FLOAT, LINE, Tile, odd_lines
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import INPUT, AnyAlgorithm, Launch, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import round_up
from convserve.model.precision import TOLERANCES

# As in native/gemm/fp16/implicit.cpp.
_RUN = 8
_BLOCK_DEPTH = 240

_RUN_COUNTS = (6, 3, 2)  # each divides a block
_ROUNDING = 2.0**-11
# A single run rounds a term at most ten times, which leaves this much of the contract for
# the float sum that gathers the runs.
_MOST_FAN_IN = 8192
_ERROR_BUDGET = TOLERANCES["fp16"].share_of_scale - 1e-4
_GAIN_EXPONENT = 13  # a filter's sum of |w| stays under 2^13, so a sum of products fits a half

_AT_HWCAP, _HWCAP_ASIMDHP = 16, 1 << 10


def half_algorithms(isa: str) -> tuple[AnyAlgorithm, ...]:
    if isa != "neon" or sys.platform != "linux":
        return ()
    return (HalfGemm(),) if ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDHP else ()


def safe_runs(exact: Array, halves: Array) -> int:
    """The most runs that may be added in halves with the contract kept on every input.

    Both arrays are [filter, depth], in the kernel's order. Each rounding of a partial sum costs
    at most `_ROUNDING` of the terms in it, so a term's cost grows with the roundings after it.
    """
    sizes = np.abs(exact)
    allowed = _ERROR_BUDGET * sizes.sum(axis=1).max()
    stored = np.abs(halves - exact).sum(axis=1)
    run, place = np.divmod(np.arange(exact.shape[1]), _RUN)
    for runs in _RUN_COUNTS:
        # Once as an input, then to the end of its run, then as runs are added.
        roundings = 1 + (_RUN - place) + (runs - np.maximum(run % runs, 1))
        if (stored + _ROUNDING * (sizes @ roundings.astype(np.float32))).max() <= allowed:
            return runs
    return 1


class HalfGemm(Gemm):
    name = "gemm_fp16"

    def usable(self, problem: Convolve, device: Target) -> bool:
        fixed_weights = not problem.call_weights
        return problem.precision == "fp16" and fixed_weights and problem.fan_in <= _MOST_FAN_IN

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, tile = Split.of(problem, variant, device), Tile.of(device)
        depth, tasks = problem.fan_in, problem.groups * split.blocks * split.chunks
        # In vector instructions, two to a cycle: a run takes nine, and gathering them about eight.
        vectors = round_up(split.pixels, tile.rows) * round_up(split.outputs, tile.panel) / 8
        instructions = 9 * math.ceil(depth / _RUN) + 8 * math.ceil(depth / _RUN / _RUN_COUNTS[0])
        narrowing = split.pixels * (depth * 0.8 + 20 * math.ceil(depth / _BLOCK_DEPTH))
        in_halves = cost.seconds(device, (narrowing + vectors * instructions / 2) * tasks, tasks)
        in_floats = cost.seconds(
            device, tile.cycles(split.pixels, split.outputs, depth) * tasks, tasks
        )
        return super().cost(problem, variant, device) - in_floats + in_halves

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Array]:
        weight, bias = constants
        filters = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        gain = np.abs(filters).sum(axis=1, dtype=np.float64).max()
        exponent = math.frexp(gain)[1] - _GAIN_EXPONENT
        scaled = np.ldexp(np.pad(filters, [(0, 0), (0, -problem.fan_in % _RUN)]), -exponent)
        halves = scaled.astype(np.float16)
        scaling = np.array([2.0**exponent, safe_runs(scaled, halves)], np.float32)
        panel = Tile.of(device).panel
        panels = pack_panels(halves, problem.groups, panel).astype(np.float16)
        return [panels, pack_panels(bias[:, None], problem.groups, panel), scaling]

    def growth(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        padding = round_up(problem.fan_in, _RUN) / problem.fan_in
        return super().growth(problem, variant, device) * padding / 2

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem, split = problem.flattened(), Split.of(problem, variant, device)
        tile = Tile.of(device)
        rows = round_up(split.pixels, tile.rows)
        sum_stride = odd_lines(round_up(split.outputs, tile.panel))
        floats = rows * (_BLOCK_DEPTH // 2 + sum_stride) + round_up(rows, LINE)
        launch = Launch(
            kernel="gemm_fp16",
            arguments=(
                *arguments.view(INPUT, problem.reads[0]),
                *arguments.geometry(problem),
                *map(packed, range(3)),
                *arguments.epilogue(problem),
                split.blocks,
                split.chunks,
                split.window_stride,
                sum_stride,
            ),
            tasks=problem.groups * split.blocks * split.chunks,
            scratch=(floats + split.pixels * split.window_stride) * FLOAT,
            stage="gemm",
            operations=problem.operations,
            detail=f"{split.pixels}x{split.outputs}x{problem.fan_in} a task",
        )
        return recipe(device.threads, [launch])
