"""Convolution by Fourier transforms of overlapping tiles: what both back ends plan and pack."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.backend.algorithm import Algorithm, D
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_FEWEST_TAPS = 32  # a transform costs about as much as this many multiplications
_SHORTEST = 16
_MOST_BYTES = 32 << 20  # of a layer's spectra


class Tiling(NamedTuple):
    """Both sides are powers of two. A linear tile is one run of a row, folded into that shape."""

    rows: int
    columns: int
    linear: bool = False

    @property
    def points(self) -> int:
        return self.rows * self.columns

    @property
    def size(self) -> Pair:
        """In the image."""
        return (1, self.points) if self.linear else (self.rows, self.columns)

    @property
    def detail(self) -> str:
        return "tiles of {}x{}".format(*self.size)

    def box(self, problem: Convolve) -> Pair:
        """The outputs that one tile gives."""
        axes = zip(self.size, _reach(problem), problem.output_shape[2:], strict=True)
        rows, columns = (min(side - reach + 1, whole) for side, reach, whole in axes)
        return rows, columns

    def pairs(self, problem: Convolve) -> int:
        """Of tiles in one image. Two are the real and imaginary parts of one transform."""
        (rows, columns), (height, width) = self.box(problem), problem.output_shape[2:]
        return ceil_div(ceil_div(height, rows) * ceil_div(width, columns), 2)

    def spectra_bytes(self, problem: Convolve) -> int:
        filters = 1 if is_alike(problem) else problem.out_channels * problem.weight_shape[1]
        return 8 * self.points * filters


def is_alike(problem: Convolve) -> bool:
    """Whether one spectrum serves every channel."""
    return problem.structure.alike and problem.out_channels == problem.groups


class Fourier(Algorithm[Convolve, Tiling, D]):
    name = "fft"
    solves = Convolve

    def usable(self, problem: Convolve, device: D) -> bool:
        large = math.prod(problem.kernel) >= _FEWEST_TAPS and problem.stride == (1, 1)
        allowed = not problem.call_weights and problem.precision != "fp32-strict"
        return large and allowed and bool(self.variants(problem, device))

    def packing(self, problem: Convolve, variant: Tiling, device: D) -> Hashable:
        return self.name, variant, problem.dilation

    def growth(self, problem: Convolve, variant: Tiling, device: D) -> float:
        nbytes = variant.spectra_bytes(problem) + 8 * variant.points * variant.linear
        return 1 + nbytes / (4 * math.prod(problem.weight_shape))


def _reach(problem: Convolve) -> list[int]:
    return [
        (taps - 1) * gap + 1 for taps, gap in zip(problem.kernel, problem.dilation, strict=True)
    ]


def _lengths(reach: int, outputs: int, shortest: int, count: int) -> list[int]:
    """The first few that hold a window, up to one that holds the whole axis."""
    first = max(1 << (reach - 1).bit_length(), shortest)
    lengths = [first << step for step in range(count)]
    return [it for it in lengths if it == first or it // 2 < outputs + reach - 1]


def tilings(problem: Convolve, longest: int) -> Iterator[Tiling]:
    """Those with no side over `longest`."""
    (down, across), (height, width) = _reach(problem), problem.output_shape[2:]
    if down == 1:
        sides = ((1 << it.bit_length() // 2, it) for it in _lengths(across, width, _SHORTEST**2, 5))
        found = [Tiling(points // columns, columns, True) for columns, points in sides]
    else:
        rows, columns = _lengths(down, height, _SHORTEST, 5), _lengths(across, width, _SHORTEST, 5)
        found = [
            Tiling(i, j)
            for i in rows
            for j in columns
            if i * across <= 4 * j * down or j == columns[0]
        ]
    for tiling in found:
        if max(tiling[:2]) <= longest and tiling.spectra_bytes(problem) <= _MOST_BYTES:
            yield tiling


def bit_reversed(length: int) -> Array:
    """The frequency at each place, as a forward transform leaves them."""
    return np.arange(length).reshape((2,) * (length.bit_length() - 1)).T.reshape(-1)


def spectra(weight: Array, problem: Convolve, tiling: Tiling) -> Array:
    """What to multiply a tile's transform by: complex [output, input, rows, columns]."""
    filters = weight[:1] if is_alike(problem) else weight
    rows, columns, linear = tiling
    taps = tuple(
        slice(0, reach, gap) for reach, gap in zip(_reach(problem), problem.dilation, strict=True)
    )
    order = np.ix_(bit_reversed(rows), bit_reversed(columns))
    result = np.empty((*filters.shape[:2], rows, columns), np.complex64)
    for own, found in zip(filters, result, strict=True):
        padded = np.zeros((len(own), *tiling.size))
        padded[:, taps[0], taps[1]] = own
        spectrum = np.fft.ifft2(padded)  # the conjugate, for a correlation, over the length
        if linear:
            spectrum = spectrum.reshape(-1, columns, rows).swapaxes(1, 2)
        found[...] = spectrum[:, order[0], order[1]]
    return result


def turns(tiling: Tiling) -> Array:
    """What a linear tile is multiplied by between its two passes: complex [rows, columns]."""
    steps = np.outer(bit_reversed(tiling.rows), np.arange(tiling.columns))
    return np.asarray(np.exp(-2j * np.pi * steps / tiling.points), np.complex64)
