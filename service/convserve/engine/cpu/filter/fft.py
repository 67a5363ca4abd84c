"""Large kernels, by Fourier transforms of overlapping tiles."""

import math
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend import fourier
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.backend.fourier import Fourier, Tiling
from convserve.engine.backend.resource import Borrowed, Packed
from convserve.engine.cpu import timing
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve

_LONGEST = 2048
_MOST_SCRATCH = 15 << 20
_MOST_WIDE_SCRATCH = 34 << 20  # the largest tile of one channel
_WIDEST_IN_SMALL_TILES = 128
_FIRST_CACHE_BYTES = 32 << 10


def _groups_in_a_task(problem: Convolve) -> int:
    """An nhwc tensor's channels stay interleaved."""
    return problem.groups if "nhwc" in (problem.src.layout, problem.dst.layout) else 1


def _tile_bytes(problem: Convolve, tiling: Tiling) -> int:
    in_place = problem.in_channels == problem.groups == problem.out_channels
    channels = problem.in_channels + (0 if in_place else problem.out_channels)
    return 8 * tiling.points * channels // problem.groups * _groups_in_a_task(problem)


def _fits(problem: Convolve, tiling: Tiling, device: Target) -> bool:
    """Only a very wide kernel gains enough from a larger tile."""
    most = _MOST_WIDE_SCRATCH if max(problem.kernel) > _WIDEST_IN_SMALL_TILES else _MOST_SCRATCH
    return _launch(problem, tiling, device).scratch <= most


def _tasks(problem: Convolve, tiling: Tiling) -> int:
    shares = problem.groups // _groups_in_a_task(problem)
    return problem.output_shape[0] * shares * tiling.pairs(problem)


def _in_vectors(values: Array, lanes: int) -> Array:
    """Complex [group, filter, rows, columns] as the pass across reads it."""
    groups, count, _, columns = values.shape
    parts = values.view(np.float32).reshape(groups, count, -1, lanes, columns, 2)
    return np.ascontiguousarray(parts.transpose(0, 2, 1, 4, 5, 3))


def _twiddles(longest: int) -> Array:
    """As native/fft/butterflies.h lays them out."""
    quarters = (1 << step for step in range(longest.bit_length() - 2))
    steps = np.concatenate([[0], *(np.arange(it) / (4 * it) for it in quarters)])
    return np.asarray(np.exp(-2j * np.pi * np.outer(steps, (1, 2, 3))), np.complex64).view(
        np.float32
    )


class Fft(Fourier[Target]):
    def variants(self, problem: Convolve, device: Target) -> list[Tiling]:
        found = fourier.tilings(problem, _LONGEST)
        return [it for it in found if _fits(problem, it, device)]

    def cost(self, problem: Convolve, variant: Tiling, device: Target) -> float:
        costs, tasks = device.costs, _tasks(problem, variant)
        channel = (
            costs.fft_point + (math.log2(variant.points) / 2 + variant.linear) * costs.fft_pass
        )
        if not variant.linear:
            channel += costs.fft_row * device.lanes / variant.columns
        spectra = variant.spectra_bytes(problem)
        held = _tile_bytes(problem, variant) + spectra / (
            1 if fourier.is_alike(problem) else problem.groups
        )
        line = 8 * device.lanes * variant.columns
        channel += costs.fft_spill * max(math.log2(2 * held / device.l2_bytes), 0)
        channel += costs.fft_long_line * max(math.log2(line / _FIRST_CACHE_BYTES), 0)
        products = problem.out_channels * problem.weight_shape[1] * costs.fft_product
        pairs = problem.output_shape[0] * variant.pairs(problem)
        cycles = (problem.in_channels + problem.out_channels) * channel + products
        cycles *= pairs * variant.points / device.lanes
        cycles += tasks * costs.box_task + problem.moved_bytes * costs.fft_byte
        return timing.with_weights(
            device, problem, timing.seconds(device, cycles, tasks), spectra, pairs
        )

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Tiling, device: Target
    ) -> list[Packed]:
        weight, bias = constants
        groups = 1 if fourier.is_alike(problem) else problem.groups
        spectra = fourier.spectra(weight, problem, variant).reshape(groups, -1, *variant[:2])
        arrays: list[Packed] = [_in_vectors(spectra, device.lanes), _twiddles(max(variant[:2]))]
        arrays += Borrowed(weight), bias
        if variant.linear:
            arrays.append(_in_vectors(fourier.turns(variant)[None, None], device.lanes))
        return arrays

    def plan(self, problem: Convolve, variant: Tiling, device: Target) -> Recipe:
        return recipe(device.threads, [_launch(problem, variant, device)])


def _launch(problem: Convolve, tiling: Tiling, device: Target) -> Launch:
    rows, columns = tiling.box(problem)
    fields = {
        **arguments.convolution(problem),
        "spectra": packed(0),
        "twiddles": packed(1),
        "turns": packed(4) if tiling.linear else None,
        "weight": packed(2),
        "bias": packed(3),
        "rows": tiling.rows,
        "columns": tiling.columns,
        "box_rows": rows,
        "box_columns": columns,
        "groups": _groups_in_a_task(problem),
        "alike": fourier.is_alike(problem),
    }
    transforms = 5 * (tiling.points.bit_length() - 1) * (problem.in_channels + problem.out_channels)
    point = transforms + 8 * problem.out_channels * problem.weight_shape[1]
    operations = problem.output_shape[0] * tiling.pairs(problem) * tiling.points * point
    return device.library.launch(
        "fft", fields, _tasks(problem, tiling), operations, "fft", tiling.detail
    )
