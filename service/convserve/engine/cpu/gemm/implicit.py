"""Convolution as an implicit GEMM, which takes every layer."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import cost
from convserve.engine.cpu.gemm.packing import pack_launch, pack_panels
from convserve.engine.cpu.gemm.tile import (
    DEPTH_BLOCK,
    FLOAT,
    Tile,
    even_parts,
    odd_lines,
    staging_cycles,
)
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import INPUT, Launch, packed, recipe, shared
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Form, ceil_div, round_up

_SECTION_BLOCKS = (
    64  # as in native/gemm/implicit.cpp; more blocks are summed in sections, in scratch
)
# A term is rounded at most 96 + 64 times in a section, and 160 / 2^24 is under the bound of 1e-5.
_STRICT_DEPTH_BLOCK = 96
_NHWC = Form("nhwc")

TASK_CYCLES = 200
_PATCH_CYCLES = 130
_READ_CYCLES = 1.0
_ADD_CYCLES = 1.6


class Blocking(NamedTuple):
    """The most that one task computes."""

    pixels: int
    outputs: int


def deepest_block(problem: Convolve) -> int:
    return _STRICT_DEPTH_BLOCK if problem.precision == "fp32-strict" else DEPTH_BLOCK


def is_one_section(problem: Convolve) -> bool:
    return problem.fan_in <= _SECTION_BLOCKS * deepest_block(problem)


def _share_inside(problem: Convolve) -> float:
    """How much of the windows lies inside the input, and not in its padding."""
    return _share_along(*problem.along(0)) * _share_along(*problem.along(1))


@lru_cache(maxsize=256)
def _share_along(size: int, outputs: int, taps: int, stride: int, dilation: int, pad: int) -> float:
    starts = np.arange(taps) * dilation - pad
    first, end = (np.clip(-((starts - edge) // stride), 0, outputs) for edge in (0, size))
    return max(1, int((end - first).sum())) / (taps * outputs)


def _goes_by_tap(problem: Convolve) -> bool:
    """Whether skipping the zero padding pays. It changes the bits, so no variant decides it."""
    channels = problem.weight_shape[1]
    blocks = math.prod(problem.kernel) * ceil_div(channels, deepest_block(problem))
    if problem.padding_mode != "zeros" or blocks > _SECTION_BLOCKS:
        return False
    return _share_inside(problem) * (1.02 + 8 / channels) < 1


class Split(NamedTuple):
    """How a problem is cut into tasks, and each one's scratch."""

    blocks: int
    chunks: int
    pixels: int  # of the largest task
    outputs: int
    window_stride: int  # 0 if the input is read in place
    sum_stride: int  # 0 if sums are kept in the output
    by_tap: bool

    @classmethod
    def of(cls, problem: Convolve, blocking: Blocking, device: Target) -> "Split":
        panel, threads = Tile.of(device).panel, device.threads
        pixels = math.prod(problem.output_shape) // problem.out_channels
        outputs = problem.out_channels // problem.groups
        panels = ceil_div(outputs, panel)
        chunks = even_parts(panels, ceil_div(blocking.outputs, panel), threads)
        blocks = even_parts(pixels, blocking.pixels, threads if chunks == 1 else 1)
        widest = ceil_div(panels, chunks) * panel
        reads_in_place = problem.is_pointwise and problem.src == _NHWC
        by_tap = _goes_by_tap(problem)
        sums_in_place = (
            not by_tap
            and problem.dst == _NHWC
            and has_plain_epilogue(problem)
            and outputs % (panel // 2) == 0
            and is_one_section(problem)
        )
        return cls(
            blocks,
            chunks,
            ceil_div(pixels, blocks),
            min(widest, outputs),
            0
            if reads_in_place
            else odd_lines(min(problem.fan_in, deepest_block(problem)) + device.lanes),
            0 if sums_in_place else odd_lines(widest),
            by_tap,
        )


class Gemm(Algorithm[Convolve, Blocking, Target]):
    """Vectors run across output channels. A 1x1 layer on nhwc is a plain GEMM, with no copy."""

    name = "gemm"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        return True

    def variants(self, problem: Convolve, device: Target) -> Sequence[Blocking]:
        rows = Tile.of(device).rows
        sizes = (16, 512), (40, 128), (6, 512), (12, 64)
        distinct = {
            Split.of(problem, blocking, device): blocking
            for blocking in (Blocking(tiles * rows, outputs) for tiles, outputs in sizes)
        }
        return list(distinct.values())

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, tile = Split.of(problem, variant, device), Tile.of(device)
        taps, channels = math.prod(problem.kernel), problem.weight_shape[1]
        share = _share_inside(problem) if split.by_tap else 1.0
        if split.by_tap:
            cycles = taps * tile.cycles(split.pixels * share, split.outputs, channels)
            cycles += taps * split.pixels * share * split.outputs / tile.lanes * _ADD_CYCLES
        else:
            cycles = tile.cycles(split.pixels, split.outputs, problem.fan_in)
        if split.window_stride:
            run = min(split.pixels, problem.flattened().output_shape[3])
            row = staging_cycles(problem.src, tile.lanes, run, channels)
            if problem.src.layout == "nchw" and problem.stride[1] > 1:
                row *= 1.5 if problem.stride[1] == 2 and channels >= tile.lanes else 4
            cycles += taps * (share * row * split.pixels / run + _PATCH_CYCLES)
        else:
            cycles += split.pixels * channels / tile.lanes * _READ_CYCLES
        if split.sum_stride:
            cycles += staging_cycles(problem.dst, tile.lanes, split.pixels, split.outputs)
        tasks = problem.groups * split.blocks * split.chunks
        busy = cost.seconds(device, (cycles + TASK_CYCLES) * tasks, tasks)
        nbytes = math.prod(problem.weight_shape) * FLOAT
        return cost.with_weights(device, problem, busy, nbytes, split.blocks)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Array]:
        weight, bias = constants
        panel = Tile.of(device).panel
        return [pack_panels(it, problem.groups, panel) for it in (weight, bias[:, None])]

    def growth(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        outputs = problem.out_channels // problem.groups
        return round_up(outputs, Tile.of(device).panel) / outputs

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem, split = problem.flattened(), Split.of(problem, variant, device)
        constants = shared if problem.call_weights else packed
        sum_buffers = 1 if is_one_section(problem) else 2
        floats = split.window_stride + sum_buffers * split.sum_stride
        if split.by_tap:
            floats += Tile.of(device).panel + 1
        launch = Launch(
            kernel="gemm_taps" if split.by_tap else "gemm",
            arguments=(
                *arguments.view(INPUT, problem.reads[0]),
                *arguments.geometry(problem),
                constants(0),
                constants(1),
                *arguments.epilogue(problem),
                split.blocks,
                split.chunks,
                deepest_block(problem),
                split.window_stride,
                split.sum_stride,
            ),
            tasks=problem.groups * split.blocks * split.chunks,
            scratch=split.pixels * floats * FLOAT,
            stage="gemm",
            operations=round(problem.operations * (_share_inside(problem) if split.by_tap else 1)),
            detail=f"{split.pixels}x{split.outputs}x{problem.fan_in} a task",
        )
        if not problem.call_weights:
            return recipe(device.threads, [launch])
        weight, bias = arguments.weights(problem)
        channels, taps = problem.weight_shape[1], math.prod(problem.kernel)
        panel = Tile.of(device).panel
        packs = [
            pack_launch(problem, panel, (weight, shared(0)), channels, taps),
            pack_launch(problem, panel, (bias, shared(1)), 1, 1),
        ]
        row_bytes = packs[0].tasks * panel * FLOAT
        return recipe(device.threads, [*packs, launch], [row_bytes * problem.fan_in, row_bytes])
