"""Direct convolution for Intel GPUs, on blocks of 16 channels."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.edge import shared
from convserve.engine.opencl.edge.shared import Buffers
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, WEIGHT, Launch, epilogue_arguments
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_LANES = 16
_COLUMNS = (8, 4, 2)
_SPLITS = (1, 2, 4, 8)
_STRIPS = (1, 4, 16)


class Block(NamedTuple):
    columns: int
    split: int = 1  # subgroups that share a tile's input channels
    half: bool = False  # arithmetic and weights
    fixed: bool = False  # the window is compiled in
    subgroups: int = 4  # in a work group; a multiple of `split`
    strip: int = 4


def _few(problem: Convolve) -> bool:
    return problem.in_channels < _LANES


def _steps(problem: Convolve) -> int:
    if _few(problem):
        return ceil_div(problem.fan_in, _LANES)
    return math.prod(problem.kernel) * ceil_div(problem.in_channels, _LANES)


def _shareable_steps(problem: Convolve) -> int:
    return _steps(problem) // (1 if _few(problem) else math.prod(problem.kernel))


def _weight_count(problem: Convolve) -> int:
    return round_up(problem.out_channels, _LANES) * _steps(problem) * _LANES


class Subgroup(Algorithm[Convolve, Block, Target]):
    name = "subgroup"
    solves = Convolve
    layout = "nc16hw16"

    def usable(self, problem: Convolve, device: Target) -> bool:
        readable = _few(problem) or problem.src.layout == self.layout
        dense = problem.groups == 1 and not problem.call_weights
        return readable and dense

    def variants(self, problem: Convolve, device: Target) -> Sequence[Block]:
        half = shared.allows_half(problem, device.traits)
        blocks = Block(8, 1, half), Block(4, 1, half), Block(4, 4, half)
        return [it for it in blocks if it.split <= _shareable_steps(problem)]

    def refinements(self, problem: Convolve, variant: Block, device: Target) -> Sequence[Block]:
        shapes = (
            variant._replace(columns=columns, split=split, subgroups=max(split, 4), fixed=True)
            for columns in _COLUMNS
            for split in _SPLITS
            if split <= _shareable_steps(problem)
        )
        found = sorted(shapes, key=lambda it: self.cost(problem, it, device))
        found += [variant._replace(subgroups=it) for it in _SPLITS if it >= variant.split]
        found += [*(variant._replace(strip=it) for it in _STRIPS), variant._replace(half=False)]
        fits = device.traits.fits
        return [
            it for it in dict.fromkeys(found) if it != variant and fits((_LANES * it.subgroups,))
        ]

    def cost(self, problem: Convolve, variant: Block, device: Target) -> float:
        costs, columns = device.costs, variant.columns
        if _few(problem):
            fetch = costs.subgroup_gather + costs.subgroup_gather_column * columns
        else:
            fetch = costs.subgroup_read * columns
        step = _LANES * columns + costs.subgroup_step + fetch
        work = ceil_div(_steps(problem), variant.split) * step
        if variant.half:
            work *= costs.half_arithmetic
        store = shared.access_cost(problem.dst, costs) + costs.subgroup_join * (variant.split > 1)
        work += costs.item_start + columns * store
        tiles = shared.tile_count(problem.flattened(), 1, columns)
        items = tiles * round_up(problem.out_channels, _LANES) * variant.split
        moved = problem.moved_bytes + _weight_count(problem) * (2 if variant.half else 4)
        return shared.modelled_seconds(device, work, moved, items)

    def weight_type(self, problem: Convolve, variant: Block) -> str:
        return "float16" if variant.half else "float32"

    def packing(self, problem: Convolve, variant: Block, device: Target) -> Hashable:
        return self.name, variant.half

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Block, device: Target
    ) -> list[Array]:
        weight, bias = constants
        return [self.pack_filters(weight, problem, variant), shared.pad_to(bias, _LANES)]

    def pack_filters(self, weight: Array, problem: Convolve, variant: Block) -> Array:
        by_tap = shared.pad_to(weight, 1, 1 if _few(problem) else _LANES).transpose(0, 2, 3, 1)
        terms = shared.pad_to(by_tap.reshape(len(weight), -1), _LANES, _LANES)
        in_a_word = 2 if variant.half else 1
        words = terms.reshape(len(terms) // _LANES, _LANES, -1, in_a_word).transpose(0, 2, 1, 3)
        return np.ascontiguousarray(words, self.weight_type(problem, variant))

    def growth(self, problem: Convolve, variant: Block, device: Target) -> float:
        return _weight_count(problem) / math.prod(problem.weight_shape)

    def plan(self, problem: Convolve, variant: Block, device: Target) -> Recipe:
        buffers = Buffers(INPUT, WEIGHT, OUTPUT, epilogue_arguments(problem))
        return Recipe((self.banked_launch(problem, variant, buffers, banked=False),))

    def banked_launch(
        self, problem: Convolve, variant: Block, buffers: Buffers, banked: bool
    ) -> Launch:
        problem = problem.flattened()
        tiles = shared.tile_count(problem, 1, variant.columns)
        strip = shared.even_strip(tiles, variant.strip)
        bank_step = _weight_count(problem) if banked else 0
        sizes = strip, bank_step, *shared.size_arguments(problem, variant.fixed)
        return Launch(
            file="edge/subgroup",
            options={
                **shared.epilogue_options(problem),
                **shared.size_options(problem, variant.fixed),
                **shared.sum_options(problem, variant.half, _LANES),
                "LANES": _LANES,
                "COLUMNS": variant.columns,
                "SPLIT": variant.split,
                "SUBGROUPS": variant.subgroups,
                "FEW": _few(problem),
                "BLOCK_READ": not _few(problem) and problem.src.dtype == "float32",
            },
            arguments=(*buffers[:3], *sizes, *buffers.epilogue),
            grid=(round_up(tiles, strip) * round_up(problem.out_channels, _LANES) * variant.split,),
            local=(_LANES * variant.subgroups,),
            stage="convolve",
            operations=problem.operations,
            detail=f"16 channels x {variant.columns} columns, split {variant.split}",
        )
