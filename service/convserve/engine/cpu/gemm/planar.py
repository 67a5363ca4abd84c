"""An implicit GEMM from nchw to nchw, on the weights as they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.resource import Packed, in_place
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.implicit import Blocking, deepest_block, is_one_section
from convserve.engine.cpu.gemm.tile import DEPTH_BLOCK, FLOAT, Tile, even_parts, product_cycles
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div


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
        return problem.src.layout == problem.dst.layout == "nchw" and is_one_section(
            problem, device
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[Blocking]:
        sizes = Blocking(64, 512), Blocking(128, 256), Blocking(256, 128)
        return list({_Split.of(problem, it, device): it for it in sizes}.values())

    def cost(self, problem: Convolve, variant: Blocking, device: Target) -> float:
        split, depth, costs = _Split.of(problem, variant, device), problem.fan_in, device.costs
        area = math.prod(problem.output_shape[2:])
        cycles = product_cycles(device, split.outputs, area, depth) / split.blocks
        vectors, step = ceil_div(split.pixels, device.lanes), problem.stride[1]
        runs = ceil_div(split.pixels, problem.flattened().output_shape[3])
        slowdowns = {1: 1, 2: costs.planar_stride_2, 4: costs.planar_stride_4}
        copying = costs.planar_copy * slowdowns.get(step, device.lanes / 2)
        cycles += depth * (vectors * copying + runs * costs.planar_run)
        cycles += (
            min(depth, math.prod(problem.kernel) * ceil_div(depth, DEPTH_BLOCK))
            * runs
            * costs.planar_tap
        )
        cycles += (
            split.outputs
            * vectors
            * (costs.planar_store + costs.planar_conversion * (not has_plain_epilogue(problem)))
        )
        busy = timing.seconds(device, (cycles + costs.gemm_task) * split.tasks, split.tasks)
        nbytes, passes = (
            math.prod(problem.weight_shape) * FLOAT,
            problem.input_shape[0] * split.blocks,
        )
        # The weights are read by rows, which is not prefetched as well as panels are.
        return timing.with_weights(device, problem, busy, nbytes, 2 * passes)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Blocking, device: Target
    ) -> list[Packed]:
        return list(map(in_place, constants))

    def plan(self, problem: Convolve, variant: Blocking, device: Target) -> Recipe:
        problem, split = problem.flattened(), _Split.of(problem, variant, device)
        fields = {
            **arguments.convolution(problem),
            **arguments.weights(problem),
            "blocks": split.blocks,
            "chunks": split.chunks,
            "deepest_block": deepest_block(problem),
        }
        detail = f"{split.outputs}x{split.pixels}x{problem.fan_in} a task"
        launch = device.library.launch(
            "gemm_planar", fields, split.tasks, problem.operations, "gemm", detail
        )
        return recipe(device.threads, [launch])
