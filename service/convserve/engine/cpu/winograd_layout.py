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
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convserve.engine.cook_toom import as_floats
from convserve.engine.cpu.execution import allocate
from convserve.engine.cpu.tiling import FLOAT
from convserve.engine.cpu.winograd_forms import IDENTITY, MOST_POINTS_IN_2D, matrices
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div
from convserve.model.checks import Array

_LONGEST_WHOLE = 5  # longer filters may be cut into pieces


class Cut(NamedTuple):
    """One axis of a filter, as phases for F(outputs, taps)."""

    outputs: int
    taps: int
    length: int  # of the filter
    stride: int

    @classmethod
    def of(cls, form: tuple[int, int], problem: Convolve, axis: int) -> "Cut | None":
        length, stride = problem.kernel[axis], problem.stride[axis]
        grids = problem.dilation[axis]
        if grids > 1 and (stride > 1 or grids > problem.output_shape[2 + axis]):
            return None
        if length <= stride or form == IDENTITY:
            return cls(*IDENTITY, length, stride)
        taps = form[1]
        in_pieces = stride == 1 and length > _LONGEST_WHOLE and taps > 2 and -length % taps <= 1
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
    def indices(self) -> Array:
        """[phase, tap]: the place in the filter, which is `length` or more for a missing tap."""
        starts = np.arange(self.phases) * self.phase_step
        return starts[:, None] + np.arange(self.taps) * self.stride

    @property
    def full_phases(self) -> int:
        """These come first, and are the only ones with a weight at infinity."""
        return self.length - self.phases * (self.taps - 1)


class Cuts(NamedTuple):
    y: Cut
    x: Cut

    @classmethod
    def of(cls, forms: Sequence[tuple[int, int]], problem: Convolve) -> "Cuts | None":
        """None unless the forms fit, gain something and are accurate enough together."""
        y, x = (Cut.of(form, problem, axis) for axis, form in enumerate(forms))
        if y is None or x is None or y.points == x.points == 1:
            return None
        return cls(y, x) if min(y.points, x.points) <= MOST_POINTS_IN_2D else None

    @property
    def points(self) -> int:
        return self.y.points * self.x.points

    @property
    def phases(self) -> list[tuple[int, int]]:
        """The first row runs backwards, which at stride 2 keeps every point's terms together."""
        columns = range(self.x.phases)
        return [(i, j) for i in range(self.y.phases) for j in (columns if i else columns[::-1])]

    @lru_cache(maxsize=256)  # noqa: B019 (a tuple of a few numbers is all that it keeps alive)
    def terms(self) -> tuple[range, ...]:
        """For each point, the run of `phases` that holds all with a weight there."""

        def run(last_row: bool, last_column: bool) -> range:
            rows = self.y.full_phases if last_row else self.y.phases
            columns = self.x.full_phases if last_column else self.x.phases
            used = [n for n, (i, j) in enumerate(self.phases) if i < rows and j < columns]
            return range(used[0], used[-1] + 1)

        points = itertools.product(range(1, self.y.points + 1), range(1, self.x.points + 1))
        return tuple(run(i == self.y.points, j == self.x.points) for i, j in points)

    @property
    def products(self) -> int:
        """For each tile and pair of channels."""
        return sum(map(len, self.terms()))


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
        terms = matrix @ part.astype(np.float64, order="C").reshape(groups, matrix.shape[1], -1)
        width = part.shape[-1]
        result[:, first // panel, ..., :width] = terms.reshape(groups, -1, channels, width)
    return result


def _weight_matrix(cuts: Cuts) -> Array:
    """From a filter's taps to its terms."""
    rows, columns = map(_axis_matrix, cuts)
    points = itertools.product(range(cuts.y.points), range(cuts.x.points))
    return np.array(
        [
            np.outer(rows[i, y], columns[j, x]).ravel()
            for (y, x), run in zip(points, cuts.terms(), strict=True)
            for i, j in cuts.phases[run.start : run.stop]
        ]
    )


def _axis_matrix(cut: Cut) -> Array:
    """[phase, point, place in the filter]."""
    picks = cut.indices[..., None] == np.arange(cut.length)
    return as_floats(matrices(cut.outputs, cut.taps).weight) @ picks
