"""The algorithms on edge/tile.cl: their search space, weights and launches."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.edge import shared
from convserve.engine.opencl.edge.shared import Buffers
from convserve.engine.opencl.runtime.launch import (
    BIAS,
    INPUT,
    OUTPUT,
    WEIGHT,
    Launch,
    call_weight_slots,
    epilogue_arguments,
    scratch,
)
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

Shape = tuple[int, int, int]  # channels, rows, columns
_WORK_SIZES = ((32, 8), (64, 4), (64, 64), (128, 16), (256, 32))  # items, strip
_WIDEST_UNROLLED = 11


class Tile(NamedTuple):
    channels: int
    rows: int
    columns: int
    half: bool = False  # arithmetic
    fixed: bool = False  # the window is compiled in
    items: int = 64  # in a work group
    strip: int = shared.STRIP

    @property
    def pixels(self) -> int:
        return self.rows * self.columns


class Tiled(Algorithm[Convolve, Tile, Target]):
    solves = Convolve
    likely_shapes: ClassVar[tuple[Shape, ...]]  # the rest are tried only by the tuner
    common_kernels: ClassVar[tuple[Pair, ...]] = ()  # worth a program of their own from the start

    @abstractmethod
    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        """Every tile that is right for the problem."""

    @abstractmethod
    def lanewise(self, problem: Convolve) -> bool:
        """Whether a step takes one input channel for each lane, and not four for all lanes."""

    @abstractmethod
    def item_cost(self, problem: Convolve, tile: Tile, costs: Costs) -> float:
        """One work item's loop, in multiply-adds."""

    @abstractmethod
    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch: ...

    def tiles(self, problem: Convolve, tile: Tile) -> int:
        return shared.tile_count(problem, tile.rows, tile.columns)

    def takes_half(self, problem: Convolve, device: Target) -> bool:
        return shared.allows_half(problem, device.traits)

    def variants(self, problem: Convolve, device: Target) -> Sequence[Tile]:
        half, right = self.takes_half(problem, device), self.shapes(problem)
        fixed = problem.kernel in self.common_kernels and problem.padding_mode == "zeros"
        return [Tile(*shape, half, fixed) for shape in self.likely_shapes if shape in right]

    def refinements(self, problem: Convolve, variant: Tile, device: Target) -> Sequence[Tile]:
        fixed = 1 < problem.kernel[1] <= _WIDEST_UNROLLED
        shapes = (Tile(*it, variant.half, fixed, *variant[-2:]) for it in self.shapes(problem))
        found = sorted(shapes, key=lambda it: self.cost(problem, it, device))
        found += [
            variant._replace(items=items, strip=strip)
            for items, strip in _WORK_SIZES
            if device.traits.fits((items,))
        ]
        found.append(variant._replace(half=False))
        return [it for it in found if it != variant]

    def cost(self, problem: Convolve, variant: Tile, device: Target) -> float:
        costs, sums = device.costs, variant.pixels * variant.channels
        work = costs.tile_slowdown * self.item_cost(problem, variant, costs)
        if variant.half:
            work *= costs.half_arithmetic
        elif sums * (1 + shared.long_sum(problem)) > costs.tile_sums:
            work *= costs.tile_spill
        store = shared.access_cost(problem.dst, costs) * (1 + problem.residual)
        work += costs.item_start + sums / 4 * (costs.tile_epilogue + store)
        items = self.tiles(problem, variant) * self._slabs(problem, variant)
        moved = problem.moved_bytes + self._weight_bytes(problem, variant)
        return shared.modelled_seconds(device, work, moved, items)

    def weight_type(self, problem: Convolve, variant: Tile) -> str:
        return "float16" if problem.precision == "fp16" else "float32"

    def packing(self, problem: Convolve, variant: Tile, device: Target) -> Hashable:
        return "blocks of four", self._depth(problem), self.weight_type(problem, variant)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Tile, device: Target
    ) -> list[Array]:
        weight, bias = constants
        return [
            self.pack_filters(weight, problem, variant),
            shared.pad_to(bias, shared.WIDEST_BLOCK),
        ]

    def pack_filters(self, weight: Array, problem: Convolve, variant: Tile) -> Array:
        depth = self._depth(problem)
        blocks = shared.pad_to(weight, 4, depth).reshape(-1, 4, depth, math.prod(problem.kernel))
        dtype = self.weight_type(problem, variant)
        return np.ascontiguousarray(blocks.transpose(0, 3, 2, 1), dtype)

    def growth(self, problem: Convolve, variant: Tile, device: Target) -> float:
        return self._weight_bytes(problem, variant) / (4 * math.prod(problem.weight_shape))

    def plan(self, problem: Convolve, variant: Tile, device: Target) -> Recipe:
        weight, bias = (scratch(0), scratch(1)) if problem.call_weights else (WEIGHT, BIAS)
        buffers = Buffers(INPUT, weight, OUTPUT, epilogue_arguments(problem, bias))
        launch = self.launch(problem, variant, buffers)
        if not problem.call_weights:
            return Recipe((launch,))
        outputs, inputs = problem.weight_shape[:2]
        bias_count = round_up(outputs, shared.WIDEST_BLOCK)
        sizes = outputs, inputs, math.prod(problem.kernel), self._depth(problem), bias_count
        pack = Launch(
            file="edge/pack_weights",
            options={"WEIGHT_TYPE": self.weight_type(problem, variant).upper()},
            arguments=(*call_weight_slots(problem), weight, bias, *sizes),
            grid=(max(bias_count, self.weight_count(problem)),),
            stage="pack_weights",
        )
        return Recipe((pack, launch), (self._weight_bytes(problem, variant), 4 * bias_count))

    def describe(
        self, file: str, problem: Convolve, tile: Tile, buffers: Buffers, *more: int, **options: int
    ) -> Launch:
        tiles = self.tiles(problem, tile)
        strip = shared.even_strip(tiles, tile.strip)
        sizes = shared.size_arguments(problem, tile.fixed)
        return Launch(
            file=f"edge/{file}",
            options={
                **shared.epilogue_options(problem),
                **shared.size_options(problem, tile.fixed),
                **shared.sum_options(problem, tile.half, 1 if self.lanewise(problem) else 4),
                "WEIGHT_TYPE": self.weight_type(problem, tile).upper(),
                "BLOCKS": tile.channels // 4,
                "ROWS": tile.rows,
                "COLUMNS": tile.columns,
                **options,
            },
            arguments=(*buffers[:3], strip, *more, *sizes, *buffers.epilogue),
            grid=(round_up(tiles, strip) * self._slabs(problem, tile),),
            local=(tile.items,),
            stage="convolve",
            operations=problem.operations,
            detail=f"{tile.channels} channels x {tile.rows}x{tile.columns} pixels",
        )

    def weight_count(self, problem: Convolve) -> int:
        return (
            4 * ceil_div(problem.out_channels, 4) * math.prod(problem.kernel) * self._depth(problem)
        )

    def _weight_bytes(self, problem: Convolve, tile: Tile) -> int:
        return self.weight_count(problem) * np.dtype(self.weight_type(problem, tile)).itemsize

    def _depth(self, problem: Convolve) -> int:
        return round_up(problem.weight_shape[1], 1 if self.lanewise(problem) else 4)

    def _slabs(self, problem: Convolve, tile: Tile) -> int:
        return shared.slab_count(problem.dst, problem.out_channels, tile.channels)
