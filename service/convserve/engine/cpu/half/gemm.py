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
from convserve.ir.half_sums import Order, in_term_order, run_length, worst_errors
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up
from convserve.model.precision import TOLERANCES

_MOST_FAN_IN = 8192  # beyond it, the sum of the runs' sums would need floats
_FEWEST_PIXELS = 64  # that a task should have, to pay for fetching the weights
# Chunks in a run and runs in a span, fastest first. The last keeps the contract with any weights.
_SHORT_ORDERS = (3, 3), (2, 6), (2, 5), (2, 4), (2, 3), (1, 6), (2, 2), (1, 4), (1, 3)
_USUAL_ORDER = 2, 5
_LEAST_MEAN_WEIGHT = 2.0**-5  # smaller ones are scaled up, or too many products are subnormal


class Blocking(NamedTuple):
    """The most that one task has."""

    kilobytes: int  # of input and output, unless that would be very few pixels
    outputs: int


def _chunk(problem: Convolve) -> int:
    return 3 if problem.weight_shape[1] == 3 else CHUNK


def _depth(problem: Convolve) -> int:
    return math.prod(problem.kernel) * round_up(problem.weight_shape[1], _chunk(problem))


def _short_order(problem: Convolve, chunks: int, runs: int) -> Order:
    return Order(chunks * _chunk(problem), runs * chunks * _chunk(problem))


def _long_order(problem: Convolve) -> Order:
    """Each run is a span of its own, and those too are added in half."""
    run = run_length(_depth(problem)) // _chunk(problem) * _chunk(problem)
    return Order(run, run)


def _sound_order(problem: Convolve, filters: Array) -> tuple[Order, float]:
    """The fastest that keeps the contract on any data, and the power of two to scale weights by."""
    mean = float(np.abs(filters).mean(axis=1).max()) or 1.0
    boost = 2.0 ** max(0, math.ceil(math.log2(_LEAST_MEAN_WEIGHT / mean)))
    orders = [_short_order(problem, *it) for it in _SHORT_ORDERS]
    kept = worst_errors(filters * boost, orders[:-1]) <= TOLERANCES["fp16"].share_of_scale
    return orders[[*kept, True].index(True)], boost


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
        depth = _depth(problem)
        run, span = (
            _long_order(problem) if problem.in_half else _short_order(problem, *_USUAL_ORDER)
        )
        boxes = tasks // (parts * problem.groups)
        pixels = ceil_div(math.prod(problem.output_shape) // problem.out_channels, boxes)
        cycles = costs.half_task + shared.product_cycles(device, pixels, outputs, depth, span)
        if stages:
            axes = zip(box.under(problem), box, problem.kernel, strict=True)
            rows, columns = (min(reach, count * taps) for reach, count, taps in axes)
            channels = problem.weight_shape[1]
            cycles += shared.staging_cycles(device, problem.src, rows, columns, channels)
        vectors = pixels * ceil_div(outputs, LANES)
        if not problem.in_half:
            cycles += vectors * ceil_div(depth, run) * costs.half_short_run
        is_clipped_span = depth <= span and problem.activation.bounds
        if (problem.in_half or is_clipped_span) and is_halves(problem.dst):
            cycles += shared.function_cycles(device, problem.activation, pixels * outputs)
            cycles += bool(outputs % LANES) * pixels * costs.half_ragged
        else:
            cycles += vectors * costs.half_widen * (1 if problem.in_half else ceil_div(depth, span))
            cycles += box.rows * float_staging_cycles(device, problem.dst, box.columns, outputs)
            cycles += timing.activation_cycles(device, problem) / tasks
        busy = timing.seconds(device, cycles * tasks, tasks)
        return timing.fetching(device, problem, busy, problem.out_channels * depth * HALF, boxes)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Array]:
        weight, bias = constants
        filters = in_term_order(shared.padded(weight, 1, _chunk(problem)))
        order, boost = (
            (_long_order(problem), 1) if problem.in_half else _sound_order(problem, filters)
        )
        filters = (filters * boost).astype(np.float16).reshape(problem.groups, -1, filters.shape[1])
        panels = shared.padded(filters, 1, PANEL).reshape(-1, PANEL, filters.shape[2])
        bias = shared.padded(bias.reshape(problem.groups, -1), 1, PANEL)
        summing = np.array([*(it // _chunk(problem) for it in order), boost], np.int32)
        halves = shared.as_halves(panels.transpose(0, 2, 1), spare=2 * PANEL)
        return [halves, shared.as_halves(bias), bias, summing]

    def packing(self, problem: Convolve, variant: Blocking, device: Target) -> Hashable:
        return self.name, problem.in_half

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
            "summing": packed(3),
            "rows": split.box.rows,
            "columns": split.box.columns,
            "parts": split.parts,
            "chunk": _chunk(problem),
            "stages": split.stages,
            "widens": not problem.in_half,
        }
        detail = f"{math.prod(split.box)}x{split.outputs}x{problem.fan_in} a task"
        launch = device.library.launch(
            "gemm_fp16", fields, split.tasks, problem.operations, "gemm", detail
        )
        return recipe(device.threads, [launch])
