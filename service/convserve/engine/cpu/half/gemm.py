"""The implicit GEMM in half arithmetic."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.blocking import Box, even_part
from convserve.engine.cpu.gemm.tile import even_parts
from convserve.engine.cpu.gemm.tile import staging_cycles as float_staging_cycles
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import CHUNK, HALF, LANES, PANEL, TILE_ROWS, is_halves
from convserve.engine.cpu.runtime.launch import packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.half_sums import SHORT_RUN, run_length
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_MOST_FAN_IN = 8192  # beyond it, the sum of the runs' sums would need floats
_FEWEST_PIXELS = 64  # that a task should have, to pay for fetching the weights


class Blocking(NamedTuple):
    """The most that one task has."""

    kilobytes: int  # of input and output, unless that would be very few pixels
    outputs: int


def _chunk(problem: Convolve) -> int:
    return 3 if problem.weight_shape[1] == 3 else CHUNK


def _depth(problem: Convolve) -> int:
    return math.prod(problem.kernel) * round_up(problem.weight_shape[1], _chunk(problem))


def _run_chunks(problem: Convolve) -> int:
    return (run_length(_depth(problem)) if problem.in_half else SHORT_RUN) // _chunk(problem)


def _as_run(problem: Convolve) -> Convolve:
    """A pointwise layer's pixels as one row, across the batch too if they lie so."""
    problem = problem.flattened()
    if not (problem.is_pointwise and problem.src.layout == problem.dst.layout == "nhwc"):
        return problem
    row = 1, problem.input_shape[0] * problem.input_shape[3]
    return problem.with_shapes((1, problem.in_channels, *row), (1, problem.out_channels, *row))


class _Split(NamedTuple):
    box: Box
    parts: int
    outputs: int  # of the largest task
    tasks: int
    stages: bool

    @classmethod
    def of(cls, problem: Convolve, blocking: Blocking, device: Target) -> "_Split":
        images, _, height, width = problem.output_shape
        outputs, channels = problem.out_channels // problem.groups, problem.weight_shape[1]
        panels = ceil_div(outputs, PANEL)
        parts = even_parts(panels, blocking.outputs // PANEL, device.threads)
        outputs = min(outputs, ceil_div(panels, parts) * PANEL)
        read = channels * math.prod(map(min, problem.stride, problem.kernel))
        most = max(_FEWEST_PIXELS, (blocking.kilobytes << 10) // (HALF * (read + outputs)))
        if (others := images * problem.groups * parts) < 2 * device.threads > 2:
            most = min(most, max(TILE_ROWS, height * width * others // (2 * device.threads)))
        # Square boxes stage the least twice, and long rows stream best.
        widest = most if problem.kernel[0] == 1 else max(4 * TILE_ROWS, most // 4)
        columns = even_part(width, min(most, widest), TILE_ROWS)
        box = Box(even_part(height, most // columns), columns)
        in_place = is_halves(problem.src) and channels % CHUNK == 0 and not any(problem.pads)
        return cls(box, parts, outputs, others * box.count(problem), not in_place)


class HalfGemm(shared.HalfConvolution[Blocking]):
    name = "gemm_fp16"

    def usable(self, problem: Convolve, device: Target) -> bool:
        return super().usable(problem, device) and problem.fan_in <= _MOST_FAN_IN

    def variants(self, problem: Convolve, device: Target) -> Sequence[Blocking]:
        sizes = Blocking(48, 1024), Blocking(48, 128), Blocking(16, 256)
        problem = _as_run(problem)
        return list({_Split.of(problem, it, device): it for it in reversed(sizes)}.values())[::-1]

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        problem, costs = _as_run(problem), device.costs
        box, parts, outputs, tasks, stages = _Split.of(problem, variant, device)
        depth, run = _depth(problem), _run_chunks(problem) * _chunk(problem)
        boxes = tasks // (parts * problem.groups)
        pixels = ceil_div(math.prod(problem.output_shape) // problem.out_channels, boxes)
        cycles = costs.half_task + shared.product_cycles(device, pixels, outputs, depth, run)
        if stages:
            axes = zip(box.under(problem), box, problem.kernel, strict=True)
            rows, columns = (min(reach, count * taps) for reach, count, taps in axes)
            channels = problem.weight_shape[1]
            cycles += shared.staging_cycles(device, problem.src, rows, columns, channels)
        vectors = pixels * ceil_div(outputs, LANES)
        if problem.in_half and is_halves(problem.dst):
            cycles += shared.function_cycles(device, problem.activation, pixels * outputs)
            cycles += bool(outputs % LANES) * pixels * costs.half_ragged
        else:
            cycles += vectors * costs.half_widen * (1 if problem.in_half else ceil_div(depth, run))
            cycles += box.rows * float_staging_cycles(device, problem.dst, box.columns, outputs)
            cycles += timing.activation_cycles(device, problem) / tasks
        busy = timing.seconds(device, cycles * tasks, tasks)
        return timing.fetching(device, problem, busy, problem.out_channels * depth * HALF, boxes)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Array]:
        weight, bias = constants
        filters = weight.reshape(problem.groups, -1, weight.shape[1], math.prod(problem.kernel))
        filters = shared.padded(filters.astype(np.float16), 1, PANEL, _chunk(problem))
        panels = filters.reshape(-1, PANEL, *filters.shape[2:]).transpose(0, 3, 2, 1)
        bias = shared.padded(bias.reshape(problem.groups, -1), 1, PANEL)
        return [shared.as_halves(panels, spare=2 * PANEL), shared.as_halves(bias), bias]

    def packing(self, problem: Convolve, variant: Blocking, device: Target) -> Hashable:
        return self.name

    def growth(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        outputs = problem.out_channels // problem.groups
        return round_up(outputs, PANEL) * (_depth(problem) + 3) / (outputs * problem.fan_in) / 2

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem = _as_run(problem)
        split = _Split.of(problem, variant, device)
        fields = {
            **self._fields(problem),
            "bias": packed(1),
            "float_bias": packed(2),
            "rows": split.box.rows,
            "columns": split.box.columns,
            "parts": split.parts,
            "chunk": _chunk(problem),
            "run_chunks": _run_chunks(problem),
            "stages": split.stages,
            "widens": not problem.in_half,
        }
        detail = f"{math.prod(split.box)}x{split.outputs}x{problem.fan_in} a task"
        launch = device.library.launch(
            "gemm_fp16", fields, split.tasks, problem.operations, "gemm", detail
        )
        return recipe(device.threads, [launch])
