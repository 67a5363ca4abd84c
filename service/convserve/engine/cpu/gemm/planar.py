"""An implicit GEMM from nchw to nchw, on the weights as they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import cost
from convserve.engine.cpu.gemm.implicit import TASK_CYCLES, Blocking, deepest_block, is_one_section
from convserve.engine.cpu.gemm.tile import DEPTH_BLOCK, FLOAT, Tile, even_parts, odd_lines
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import INPUT, Launch, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_COPY_CYCLES = 3.0
_RUN_CYCLES = 4.0
_TAP_CYCLES = 35
_STORE_CYCLES = 1.0


class _Split(NamedTuple):
    blocks: int
    chunks: int
    tasks: int
    pixels: int  # of the largest task
    outputs: int

    @classmethod
    def of(cls, problem: Convolve, blocking: Blocking, device: Target) -> "_Split":
        panel = Tile.of(device).panel
        area, outputs = math.prod(problem.output_shape[2:]), problem.out_channels // problem.groups
        panels = ceil_div(area, panel)
        chunks = even_parts(outputs, blocking.outputs, device.threads)
        blocks = even_parts(panels, blocking.pixels // panel, device.threads if chunks == 1 else 1)
        tasks = problem.input_shape[0] * problem.groups * blocks * chunks
        pixels = min(area, ceil_div(panels, blocks) * panel)
        return cls(blocks, chunks, tasks, pixels, ceil_div(outputs, chunks))


class PlanarGemm(Algorithm[Convolve, Blocking, Target]):
    """Vectors run across pixels, so nothing is transposed and few channels waste no lanes."""

    name = "gemm_planar"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.src.layout == problem.dst.layout == "nchw" and is_one_section(problem)

    def variants(self, problem: Convolve, device: Target) -> Sequence[Blocking]:
        sizes = Blocking(64, 512), Blocking(128, 256), Blocking(256, 128)
        return list({_Split.of(problem, it, device): it for it in sizes}.values())

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, depth = _Split.of(problem, variant, device), problem.fan_in
        area = math.prod(problem.output_shape[2:])
        cycles = Tile.of(device).cycles(split.outputs, area, depth) / split.blocks
        vectors, step = ceil_div(split.pixels, device.lanes), problem.stride[1]
        runs = ceil_div(split.pixels, problem.flattened().output_shape[3])
        copying = _COPY_CYCLES * {1: 1, 2: 1.5, 4: 2.5}.get(step, device.lanes / 2)
        cycles += depth * (vectors * copying + runs * _RUN_CYCLES)
        cycles += (
            min(depth, math.prod(problem.kernel) * ceil_div(depth, DEPTH_BLOCK))
            * runs
            * _TAP_CYCLES
        )
        cycles += split.outputs * vectors * (_STORE_CYCLES + 3 * (not has_plain_epilogue(problem)))
        busy = cost.seconds(device, (cycles + TASK_CYCLES) * split.tasks, split.tasks)
        nbytes, passes = (
            math.prod(problem.weight_shape) * FLOAT,
            problem.input_shape[0] * split.blocks,
        )
        # The weights are read by rows, which is not prefetched as well as panels are.
        return cost.with_weights(device, problem, busy, nbytes, 2 * passes)

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem, split = problem.flattened(), _Split.of(problem, variant, device)
        stride = odd_lines(split.pixels + Tile.of(device).panel)
        launch = Launch(
            kernel="gemm_planar",
            arguments=(
                *arguments.view(INPUT, problem.reads[0]),
                *arguments.geometry(problem),
                *arguments.weights(problem),
                *arguments.epilogue(problem),
                split.blocks,
                split.chunks,
                deepest_block(problem),
                stride,
            ),
            tasks=split.tasks,
            scratch=(min(problem.fan_in, deepest_block(problem)) + split.outputs) * stride * FLOAT,
            stage="gemm",
            operations=problem.operations,
            detail=f"{split.outputs}x{split.pixels}x{problem.fan_in} a task",
        )
        return recipe(device.threads, [launch])
