"""3x3 Winograd convolution in half arithmetic, with the tiles that keep the contract."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.backend.resource import Borrowed, Packed
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.tile import even_parts
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import CHUNK, HALF, LANES, PANEL, is_halves
from convserve.engine.cpu.runtime.launch import packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_LINE = 32  # channels
_FEWEST_CHANNELS, _MOST_CHANNELS = 8, 1024
_MOST_BLOCK_BYTES = 1 << 20  # of a block's transformed input


class _Axis(NamedTuple):
    """One of native/winograd/fp16/axes.h."""

    outputs: int
    taps_to_points: Sequence[Sequence[float]]


def _at_points(points: Sequence[float]) -> list[list[float]]:
    """The filter's polynomial at each point, over that point's distances from the others."""
    spreads = [math.prod(p - q for q in points if q != p) for p in points]
    return [[p**k / spread for k in range(3)] for p, spread in zip(points, spreads, strict=True)]


_TWO = _Axis(2, [(1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)])
_FOUR = _Axis(4, [*_at_points((0, 11 / 16, -11 / 16, 1.5, -1.5)), (0, 0, 1)])
_STRIDED = _Axis(2, [(1, 0, 0), (0, 1, 0), (1, 0, 1), (0, 1, 0), (0, 0, 1)])


class _Form(NamedTuple):
    y: _Axis
    x: _Axis
    # The output transform magnifies the rounding of a run's sum, the more so the larger the tile.
    # With four outputs on both axes no run would be short enough.
    longest_run: int

    @property
    def points(self) -> int:
        return len(self.y.taps_to_points) * len(self.x.taps_to_points)


_FORMS = {(1, 1): _Form(_TWO, _FOUR, 32), (2, 2): _Form(_STRIDED, _STRIDED, 64)}


class Blocking(NamedTuple):
    """The most that one task has."""

    tiles: int
    outputs: int


class _Split(NamedTuple):
    blocks: int
    parts: int
    tiles: int  # in all
    run: int

    @classmethod
    def of(cls, problem: Convolve, blocking: Blocking, device: Target) -> "_Split":
        form, (images, outputs, height, width) = _FORMS[problem.stride], problem.output_shape
        tiles = images * ceil_div(height, form.y.outputs) * ceil_div(width, form.x.outputs)
        channels = problem.in_channels
        most = min(blocking.tiles, _MOST_BLOCK_BYTES // (form.points * channels * HALF))
        parts = even_parts(ceil_div(outputs, _LINE), blocking.outputs // _LINE, device.threads)
        blocks = even_parts(tiles, most, device.threads if parts == 1 else 1)
        # The errors of a lone run have a longer tail than those of two.
        runs = ceil_div(channels, form.longest_run if channels > 48 else form.longest_run // 2)
        return cls(blocks, parts, tiles, round_up(ceil_div(channels, runs), CHUNK))


class HalfWinograd(shared.HalfConvolution[Blocking]):
    name = "winograd_fp16"

    def usable(self, problem: Convolve, device: Target) -> bool:
        window = problem.kernel == (3, 3) and problem.dilation == (1, 1)
        dense = problem.groups == 1 and _FEWEST_CHANNELS <= problem.in_channels <= _MOST_CHANNELS
        suits = window and dense and problem.stride in _FORMS and problem.in_half
        return suits and is_halves(problem.dst) and super().usable(problem, device)

    def variants(self, problem: Convolve, device: Target) -> Sequence[Blocking]:
        sizes = Blocking(32, 1024), Blocking(56, 1024), Blocking(16, 1024), Blocking(56, 128)
        return list({_Split.of(problem, it, device): it for it in reversed(sizes)}.values())[::-1]

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        (blocks, parts, tiles, run), costs = _Split.of(problem, variant, device), device.costs
        points, channels = _FORMS[problem.stride].points, problem.in_channels
        rows, outputs = ceil_div(tiles, blocks), ceil_div(problem.out_channels, parts)
        cycles = points * shared.product_cycles(device, rows, outputs, channels, run)
        cycles += rows * points * ceil_div(channels, LANES) * costs.half_source
        cycles += rows * points * ceil_div(outputs, LANES) * costs.half_destination
        # What a block holds beyond the first cache is read again for each line of outputs.
        held = rows * points * (channels + _LINE) * HALF
        spill = max(0.0, math.log2(2 * held / device.l2_bytes)) * costs.half_spill
        cycles += costs.half_task + spill * held * ceil_div(outputs, _LINE)
        if not is_halves(problem.src):
            cycles += shared.staging_cycles(device, problem.src, rows, points, channels)
        tasks, values = blocks * parts, math.prod(problem.output_shape)
        cycles = cycles * tasks + shared.function_cycles(device, problem.activation, values)
        nbytes = points * channels * problem.out_channels * HALF
        return timing.fetching(
            device, problem, timing.seconds(device, cycles, tasks), nbytes, blocks
        )

    def packing(self, problem: Convolve, variant: Blocking, device: Target) -> Hashable:
        return self.name, problem.stride

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Packed]:
        (weight, bias), form = constants, _FORMS[problem.stride]
        matrix = np.kron(form.y.taps_to_points, form.x.taps_to_points).astype(np.float32)
        depth, outputs = round_up(weight.shape[1], CHUNK), round_up(len(weight), PANEL)
        result = shared.as_halves(np.empty(0), spare=(form.points * depth * outputs + 2 * PANEL))
        for first in range(0, outputs, _LINE):
            line = shared.padded(weight[first : first + _LINE], PANEL, CHUNK)
            taps = line.reshape(-1, PANEL, depth, 9).transpose(3, 0, 2, 1).reshape(9, -1)
            start = first * form.points * depth
            result[start : start + form.points * taps.shape[1]] = (matrix @ taps).ravel()
        bias = shared.padded(bias, PANEL)
        return [result, shared.as_halves(bias), Borrowed(weight), bias]

    def growth(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        outputs, channels = problem.weight_shape[:2]
        padding = round_up(outputs, PANEL) * round_up(channels + 1, CHUNK) / (outputs * channels)
        return padding * _FORMS[problem.stride].points / 9 / 2

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        blocks, parts, tiles, run = _Split.of(problem, variant, device)
        fields = {
            **self._fields(problem),
            "bias": packed(1),
            "plain_weight": packed(2),
            "float_bias": packed(3),
            "blocks": blocks,
            "parts": parts,
            "run_chunks": run // CHUNK,
        }
        products = _FORMS[problem.stride].points * problem.in_channels * problem.out_channels
        launch = device.library.launch(
            f"winograd_fp16_stride_{problem.stride[0]}",
            fields,
            blocks * parts,
            2 * tiles * products,
            detail=f"{ceil_div(tiles, blocks)} tiles a task",
        )
        return recipe(device.threads, [launch])
