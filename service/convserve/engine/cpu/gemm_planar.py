"""An implicit GEMM from nchw to nchw, on the weights as they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.engine.algorithm import Algorithm, Recipe
from convserve.engine.cpu import arguments, cost
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.gemm import Blocking, flattened, has_plain_epilogue
from convserve.engine.cpu.launch import INPUT, Launch, packed, recipe
from convserve.engine.cpu.tiling import DEPTH_BLOCK, FLOAT, Tile, even_parts, odd_lines
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div

_DEEPEST = 128 * DEPTH_BLOCK  # one running sum of more blocks would lose accuracy


class _Split(NamedTuple):
    blocks: int
    chunks: int
    tasks: int
    pixels: int  # of the largest task
    outputs: int

    @classmethod
    def of(cls, problem: Convolve, blocking: Blocking, device: CpuDevice) -> "_Split":
        panel = Tile.of(device).panel
        area, outputs = math.prod(problem.output_shape[2:]), problem.out_channels // problem.groups
        panels = ceil_div(area, panel)
        chunks = even_parts(outputs, blocking.outputs, device.threads)
        blocks = even_parts(panels, blocking.pixels // panel, device.threads if chunks == 1 else 1)
        tasks = problem.input_shape[0] * problem.groups * blocks * chunks
        pixels = min(area, ceil_div(panels, blocks) * panel)
        return cls(blocks, chunks, tasks, pixels, ceil_div(outputs, chunks))


class PlanarGemm(Algorithm[Convolve, Blocking, CpuDevice]):
    """Vectors run across pixels, so nothing is transposed and few channels waste no lanes."""

    name = "gemm_planar"
    solves = Convolve

    def usable(self, problem: Convolve, device: CpuDevice) -> bool:
        return problem.src.layout == problem.dst.layout == "nchw" and problem.fan_in <= _DEEPEST

    def variants(self, problem: Convolve, device: CpuDevice) -> Sequence[Blocking]:
        sizes = Blocking(64, 512), Blocking(128, 256), Blocking(256, 128)
        return list({_Split.of(problem, it, device): it for it in sizes}.values())

    def cost(self, problem: Convolve, variant: Blocking, device: CpuDevice) -> float:
        split, depth = _Split.of(problem, variant, device), problem.fan_in
        area = math.prod(problem.output_shape[2:])
        cycles = Tile.of(device).cycles(split.outputs, area, depth) / split.blocks
        cycles += (
            split.outputs
            * depth
            * cost.fetch_cycles(device, problem.fan_in * problem.out_channels * FLOAT)
        )
        vectors = ceil_div(split.pixels, device.lanes)
        runs = 1 + split.pixels / flattened(problem).output_shape[3]
        step = problem.stride[1]
        cycles += depth * (vectors * (2 * step if step <= 2 else 2 * device.lanes) + 6 * runs)
        cycles += math.prod(problem.kernel) * runs * 60
        cycles += split.outputs * vectors * (1 if has_plain_epilogue(problem) else 4)
        return cost.seconds(device, (cycles + 200) * split.tasks, split.tasks)

    def plan(self, problem: Convolve, variant: Blocking, device: CpuDevice) -> Recipe:
        problem, split = flattened(problem), _Split.of(problem, variant, device)
        stride = odd_lines(split.pixels + Tile.of(device).panel)
        own = packed(0), packed(1)
        launch = Launch(
            kernel="gemm_planar",
            arguments=(
                *arguments.view(INPUT, problem.reads[0]),
                *arguments.geometry(problem),
                *(arguments.call_weights(problem) if problem.call_weights else own),
                *arguments.epilogue(problem),
                split.blocks,
                split.chunks,
                stride,
            ),
            tasks=split.tasks,
            scratch=(min(problem.fan_in, DEPTH_BLOCK) + split.outputs) * stride * FLOAT,
            stage="gemm",
            operations=problem.operations,
            detail=f"{split.outputs}x{split.pixels}x{problem.fan_in} a task",
        )
        return recipe(device.threads, [launch])
