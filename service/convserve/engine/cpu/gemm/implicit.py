"""Convolution as an implicit GEMM, which takes every layer."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.packing import pack_launch, pack_panels
from convserve.engine.cpu.gemm.tile import (
    DEPTH_BLOCK,
    FLOAT,
    Tile,
    even_parts,
    product_cycles,
    staging_cycles,
)
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import packed, recipe, shared
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up
from convserve.tracing.numbers import opaque

# A term is rounded at most 96 + 64 times in a section, and 160 / 2^24 is under the bound of 1e-5.
_STRICT_DEPTH_BLOCK = 96


class Blocking(NamedTuple):
    """The most that one task computes."""

    pixels: int
    outputs: int


def deepest_block(problem: Convolve) -> int:
    return _STRICT_DEPTH_BLOCK if problem.precision == "fp32-strict" else DEPTH_BLOCK


def _section_blocks(device: Target) -> int:
    """More depth blocks than this are summed in sections, in scratch."""
    return device.library.figures("gemm_section_blocks")[0]


def is_one_section(problem: Convolve, device: Target) -> bool:
    return problem.fan_in <= _section_blocks(device) * deepest_block(problem)


def _share_inside(problem: Convolve) -> float:
    """How much of the windows lies inside the input, and not in its padding."""
    if not sum(problem.pads):
        return 1.0
    return _share_along(*problem.along(0)) * _share_along(*problem.along(1))


@opaque
@lru_cache(maxsize=256)
def _share_along(size: int, outputs: int, taps: int, stride: int, dilation: int, pad: int) -> float:
    starts = np.arange(taps) * dilation - pad
    first, end = (np.clip(-((starts - edge) // stride), 0, outputs) for edge in (0, size))
    return max(1, int((end - first).sum())) / (taps * outputs)


def _goes_by_tap(problem: Convolve, device: Target) -> bool:
    """Whether skipping the zero padding pays. It changes the bits, so no variant decides it."""
    channels = problem.weight_shape[1]
    blocks = math.prod(problem.kernel) * ceil_div(channels, deepest_block(problem))
    if problem.padding_mode != "zeros" or blocks > _section_blocks(device):
        return False
    return _share_inside(problem) * (1.02 + 8 / channels) < 1


class Split(NamedTuple):
    """How a problem is cut into tasks, and what passes through scratch."""

    blocks: int
    chunks: int
    pixels: int  # of the largest task
    outputs: int
    gathers: bool  # False if the input is read in place
    stages: bool  # False if sums are kept in the output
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
        reads_in_place = problem.is_pointwise and problem.src[:2] == ("nhwc", "float32")
        by_tap = _goes_by_tap(problem, device)
        sums_in_place = (
            not by_tap
            and problem.dst.layout == "nhwc"
            and has_plain_epilogue(problem)
            and outputs % (panel // 2) == 0
            and is_one_section(problem, device)
        )
        largest = ceil_div(pixels, blocks), min(widest, outputs)
        return cls(blocks, chunks, *largest, not reads_in_place, not sums_in_place, by_tap)

    def tasks(self, problem: Convolve) -> int:
        return problem.groups * self.blocks * self.chunks

    def arguments(self, problem: Convolve) -> Fields:
        """GemmArguments, of a problem that is `flattened`."""
        constants = shared if problem.call_weights else packed
        return {
            **arguments.convolution(problem),
            "weight": constants(0),
            "bias": constants(1),
            "blocks": self.blocks,
            "chunks": self.chunks,
            "deepest_block": deepest_block(problem),
            "gathers": self.gathers,
            "stages": self.stages,
        }

    def detail(self, problem: Convolve) -> str:
        return f"{self.pixels}x{self.outputs}x{problem.fan_in} a task"


class Gemm(Algorithm[Convolve, Blocking, Target]):
    """Vectors run across output channels. A 1x1 layer on nhwc is a plain GEMM, with no copy."""

    name = "gemm"
    solves = Convolve
    takes_pitched = True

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

    def suits(self, problem: Convolve, variant: Blocking, device: Target) -> bool:
        return True

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, costs, lanes = Split.of(problem, variant, device), device.costs, device.lanes
        taps, channels = math.prod(problem.kernel), problem.weight_shape[1]
        share = _share_inside(problem) if split.by_tap else 1.0
        if split.by_tap:
            cycles = taps * product_cycles(device, split.pixels * share, split.outputs, channels)
            cycles += taps * split.pixels * share * split.outputs / lanes * costs.gemm_tap_add
        else:
            cycles = product_cycles(device, split.pixels, split.outputs, problem.fan_in)
        if split.gathers:
            run = min(split.pixels, problem.flattened().output_shape[3])
            row = staging_cycles(device, problem.src, run, channels)
            if problem.src.layout == "nchw" and problem.stride[1] > 1:
                unrolled = problem.stride[1] == 2 and channels >= lanes
                row *= costs.gemm_stride_2 if unrolled else costs.gemm_wide_stride
            cycles += taps * (share * row * split.pixels / run + costs.gemm_patch)
        else:
            cycles += split.pixels * channels / lanes * costs.gemm_read
        if split.stages:
            cycles += staging_cycles(device, problem.dst, split.pixels, split.outputs)
        tasks = split.tasks(problem)
        busy = timing.seconds(device, (cycles + costs.gemm_task) * tasks, tasks)
        nbytes = math.prod(problem.weight_shape) * FLOAT
        return timing.with_weights(device, problem, busy, nbytes, split.blocks)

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
        launch = device.library.launch(
            "gemm_taps" if split.by_tap else "gemm",
            split.arguments(problem),
            split.tasks(problem),
            round(problem.operations * (_share_inside(problem) if split.by_tap else 1)),
            "gemm",
            split.detail(problem),
        )
        if not problem.call_weights:
            return recipe(device.threads, [launch])
        given, panel = arguments.weights(problem), Tile.of(device).panel
        packs = [
            pack_launch(device, problem, panel, (given["weight"], shared(0))),
            pack_launch(device, problem, panel, (given["bias"], shared(1)), bias=True),
        ]
        row_bytes = packs[0].tasks * panel * FLOAT
        return recipe(device.threads, [*packs, launch], [row_bytes * problem.fan_in, row_bytes])
