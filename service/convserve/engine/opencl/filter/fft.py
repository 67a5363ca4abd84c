"""Large kernels, by Fourier transforms of overlapping tiles."""

import math
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend import fourier
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.backend.fourier import Fourier, Tiling
from convserve.engine.opencl.filter import planes
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    Arguments,
    Launch,
    epilogue_arguments,
    packed,
    scratch,
)
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_ITEMS = 64
_LONGEST = 512  # two lines of it take 8 KB of local memory
_MOST_TILE_BYTES = 4 * planes.SCRATCH_BYTES


def _tile_bytes(problem: Convolve, tiling: Tiling) -> int:
    return 8 * tiling.points * (problem.in_channels + problem.out_channels)


def _batches(problem: Convolve, tiling: Tiling) -> range:
    """The first tile of each round of launches."""
    tiles = problem.output_shape[0] * tiling.pairs(problem)
    rounds = ceil_div(tiles * _tile_bytes(problem, tiling), planes.SCRATCH_BYTES)
    return range(0, tiles, ceil_div(tiles, rounds))


def _lines(problem: Convolve, tiling: Tiling) -> list[tuple[int, int, int]]:
    """For each of the three kernels: a tile's lines, their length, and the transforms of each."""
    return [
        (tiling.columns * problem.in_channels, tiling.rows, 1),
        (tiling.rows * problem.out_channels, tiling.columns, problem.weight_shape[1] + 1),
        (tiling.columns * problem.out_channels, tiling.rows, 1),
    ]


class Fft(Fourier[Target]):
    def variants(self, problem: Convolve, device: Target) -> list[Tiling]:
        if not (planes.is_unblocked(problem) and device.traits.fits((_ITEMS,))):
            return []
        found = fourier.tilings(problem, _LONGEST)
        return [it for it in found if _tile_bytes(problem, it) <= _MOST_TILE_BYTES]

    def cost(self, problem: Convolve, variant: Tiling, device: Target) -> float:
        batches, costs, seconds = _batches(problem, variant), device.costs, 0.0
        # A column's values each take a cache sector of their own.
        moved = 3.0 * batches.step * _tile_bytes(problem, variant)
        moved += (problem.moved_bytes / len(batches) + variant.spectra_bytes(problem)) / 3
        for lines, length, transforms in _lines(problem, variant):
            butterflies = transforms * math.log2(length) * ceil_div(length // 2, _ITEMS)
            work = butterflies * costs.fft_butterfly + 2 * costs.filter_load * ceil_div(
                length, _ITEMS
            )
            items = batches.step * lines * _ITEMS
            seconds += device.seconds(2 * (work + costs.item_start) * items, moved, items)
        return len(batches) * seconds

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Tiling, device: Target
    ) -> list[Array]:
        weight, bias = constants
        twiddles = np.exp(-2j * np.pi * np.arange(_LONGEST // 2) / _LONGEST).astype(np.complex64)
        arrays = [fourier.spectra(weight, problem, variant), bias, twiddles, weight]
        return [*arrays, fourier.turns(variant)] if variant.linear else arrays

    def plan(self, problem: Convolve, variant: Tiling, device: Target) -> Recipe:
        sizes, batches, launches = Sizes.of(problem), _batches(problem, variant), []
        options = planes.options(problem, sizes, problem.activation)
        spectra, twiddles, turns = packed(0), packed(2), packed(4) if variant.linear else None
        ins, outs, alike = scratch(0), scratch(1), int(fourier.is_alike(problem))
        for first in batches:
            tiles = min(batches.step, batches.stop - first)
            tile = (
                *planes.arguments(sizes),
                *variant[:2],
                *variant.box(problem),
                int(variant.linear),
                first,
            )
            kernels: dict[str, Arguments] = {
                "forward": (INPUT, twiddles, ins, *tile),
                "multiply": (ins, twiddles, turns, spectra, outs, alike, *tile),
                "inverse": (
                    outs,
                    twiddles,
                    INPUT,
                    packed(3),
                    OUTPUT,
                    *tile,
                    *epilogue_arguments(problem),
                ),
            }
            for (function, arguments), (lines, length, transforms) in zip(
                kernels.items(), _lines(problem, variant), strict=True
            ):
                launch = Launch(
                    file="filter/fft",
                    function=function,
                    options=options | {"ITEMS": _ITEMS, "LONGEST": _LONGEST},
                    arguments=arguments,
                    grid=(tiles * lines * _ITEMS,),
                    local=(_ITEMS,),
                    stage="fft",
                    operations=5 * tiles * lines * transforms * length * (length.bit_length() - 1),
                    detail=variant.detail,
                )
                launches.append(launch)
        channels = problem.in_channels, problem.out_channels
        return Recipe(
            tuple(launches), tuple(8 * batches.step * variant.points * it for it in channels)
        )
