"""How a layer becomes Winograd tiles, and its weights their terms.

Along each axis a filter is cut into *phases* of the form's length. With a stride they are the
taps that meet each phase of the input; a long filter is cut into pieces. Phases join the
channels in the products' depth, so they share one output transform. A phase that is one tap
short has a zero weight at the point infinity, and is left out of that point's *terms*: 3x3 at
stride 2 takes (2m + 1)^2 products for m x m outputs.

A dilated axis is d undilated sub-grids. A *cell* is one tile of each, interleaved.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.backend.cook_toom import as_floats
from convserve.engine.cpu.gemm.tile import DEPTH_BLOCK, FLOAT
from convserve.engine.cpu.runtime.execution import allocate
from convserve.engine.cpu.winograd.forms import IDENTITY, MOST_POINTS_IN_2D, matrices
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_LONGEST_WHOLE = 5  # longer filters may be cut into pieces
_HARMLESS_REPEATS = 12


class Layer(NamedTuple):
    """All of a problem that its tiles depend on."""

    batch: int
    groups: int
    channels: int  # of one group, as are the outputs
    outputs: int
    output_size: tuple[int, ...]
    kernel: Pair
    stride: Pair
    dilation: Pair

    @classmethod
    def of(cls, problem: Convolve) -> "Layer":
        shape, groups = problem.output_shape, problem.groups
        channels = problem.in_channels // groups, shape[1] // groups
        return cls(
            shape[0], groups, *channels, shape[2:], problem.kernel, problem.stride, problem.dilation
        )


class Cut(NamedTuple):
    """One axis of a filter, as phases for F(outputs, taps)."""

    outputs: int
    taps: int
    length: int  # of the filter
    stride: int

    @classmethod
    def of(cls, form: Pair, layer: Layer, axis: int) -> "Cut | None":
        length, stride, grids = layer.kernel[axis], layer.stride[axis], layer.dilation[axis]
        if grids > 1 and (stride > 1 or grids > layer.output_size[axis]):
            return None
        if length <= stride or form == IDENTITY:
            return cls(*IDENTITY, length, stride)
        taps = form[1]
        in_pieces = (
            stride == 1
            and length > _LONGEST_WHOLE
            and taps > 2
            and -length % taps <= 1
            and length >= taps
        )
        return cls(*form, length, stride) if in_pieces or ceil_div(length, stride) == taps else None

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def phases(self) -> int:
        is_strided = self.stride > 1 and self.taps > 1
        return self.stride if is_strided else ceil_div(self.length, self.taps)

    @property
    def phase_step(self) -> int:
        """Between the first taps of two phases."""
        return 1 if self.stride > 1 else self.taps

    @property
    def full_phases(self) -> int:
        """These come first, and are the only ones with a weight at infinity."""
        return self.length - self.phases * (self.taps - 1)


class Cuts(NamedTuple):
    y: Cut
    x: Cut

    @classmethod
    def of(cls, forms: tuple[Pair, Pair], layer: Layer) -> "Cuts | None":
        """None unless the forms fit, gain something and are accurate enough together."""
        y, x = Cut.of(forms[0], layer, 0), Cut.of(forms[1], layer, 1)
        if y is None or x is None or y.points == x.points == 1:
            return None
        return cls(y, x) if min(y.points, x.points) <= MOST_POINTS_IN_2D else None

    @property
    def points(self) -> int:
        return self.y.points * self.x.points

    @property
    def phase_count(self) -> int:
        return self.y.phases * self.x.phases

    @property
    def products(self) -> int:
        """For each tile and pair of channels."""
        return sum(map(len, terms(self)))


def _phases(cuts: Cuts) -> list[Pair]:
    """The first row runs backwards, which at stride 2 keeps every point's terms together."""
    columns = range(cuts.x.phases)
    return [(i, j) for i in range(cuts.y.phases) for j in (columns if i else columns[::-1])]


@lru_cache(maxsize=256)
def terms(cuts: Cuts) -> tuple[range, ...]:
    """For each point, the run of phases that holds all with a weight there."""

    def run(rows: int, columns: int) -> range:
        used = [n for n, (i, j) in enumerate(_phases(cuts)) if i < rows and j < columns]
        return range(used[0], used[-1] + 1)

    rows, columns = ([cut.phases] * (cut.points - 1) + [cut.full_phases] for cut in cuts)
    return tuple(itertools.starmap(run, itertools.product(rows, columns)))


def longest_sum(weight: Array, cuts: Cuts) -> int:
    """How many terms one running sum may take, or 0 if they must be summed as a tree.

    The output transform magnifies the sums' rounding errors, the more so with more points.
    """
    if _repeats_across_channels(weight):
        return 0
    if min(cut.outputs for cut in cuts) >= 7:  # F(7, 2) along both axes, the worst of all
        return DEPTH_BLOCK // 4
    return DEPTH_BLOCK if max(cut.points for cut in cuts) <= 5 else DEPTH_BLOCK // 2


def _repeats_across_channels(weight: Array) -> bool:
    """Equal kernels can make equal terms, whose rounding errors add up in place of cancelling."""
    kernels = weight.reshape(*weight.shape[:2], -1)
    # As good as random numbers, whose module takes 2 MB.
    mixer = (1 + np.sin(1 + np.arange(kernels.shape[2]) ** 2) ** 2).astype(np.float32)
    marks = np.sort(np.abs(np.einsum("oct,t->oc", kernels, mixer)))
    later = marks[:, _HARMLESS_REPEATS:]
    repeated = np.where(later == marks[:, :-_HARMLESS_REPEATS], later, 0)
    return bool(repeated.sum(axis=1).max() > marks.sum(axis=1).max() / 8)


def pack_weights(weight: Array, cuts: Cuts, groups: int, panel: int) -> Array:
    """[group, panel, term, output in panel], a panel at a time so that little else is held."""
    filters = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    outputs, channels = filters.shape[1:3]
    shape = groups, ceil_div(outputs, panel), cuts.products, channels, panel
    result = allocate(math.prod(shape) * FLOAT).view(np.float32).reshape(shape)
    result[:, -1] = 0
    matrix = _weight_matrix(cuts)
    for first in range(0, outputs, panel):
        part = filters[:, first : first + panel].transpose(0, 3, 4, 2, 1)
        moved = matrix @ part.astype(np.float64, order="C").reshape(groups, matrix.shape[1], -1)
        width = part.shape[-1]
        result[:, first // panel, ..., :width] = moved.reshape(groups, -1, channels, width)
    return result


def _weight_matrix(cuts: Cuts) -> Array:
    """From a filter's taps to its terms."""
    rows, columns = map(_axis_matrix, cuts)
    points = itertools.product(range(cuts.y.points), range(cuts.x.points))
    return np.array(
        [
            np.outer(rows[i, y], columns[j, x]).ravel()
            for (y, x), run in zip(points, terms(cuts), strict=True)
            for i, j in _phases(cuts)[run.start : run.stop]
        ]
    )


def _axis_matrix(cut: Cut) -> Array:
    """[phase, point, place in the filter]."""
    starts, spacing = np.arange(cut.phases) * cut.phase_step, np.arange(cut.taps) * cut.stride
    picks = np.add.outer(starts, spacing)[..., None] == np.arange(cut.length)
    return np.asarray(as_floats(matrices(cut.outputs, cut.taps).weight) @ picks)
