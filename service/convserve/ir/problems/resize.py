"""Nearest and bilinear resizing, through tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Resize(Problem):
    """Constants, for the output's rows and then its columns: int32 [2] source indices of each,
    and the float32 share of the second. Nearest reads the first index alone.
    """

    bilinear: bool

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        if self.bilinear:
            return blend(blend(reads[0], 2, *constants[:2]), 3, *constants[2:])
        return reads[0].take(constants[0][:, 0], 2).take(constants[2][:, 0], 3)

    def sample_constants(self) -> list[Array]:
        sides = zip(self.input_shape[2:], self.output_shape[2:], strict=True)
        return [table for have, want in sides for table in neighbours(centres(have, want))]


def centres(have: int, want: int) -> Array:
    """Where each of `want` pixels' centres lies among `have` pixels that span the same."""
    return np.clip((np.arange(want) + 0.5) * have / want - 0.5, 0, have - 1)


def neighbours(positions: Array) -> tuple[Array, Array]:
    """The tables of one axis."""
    pairs = np.stack([np.floor(positions), np.ceil(positions)], axis=1)
    return pairs.astype(np.int32), (positions - pairs[:, 0]).astype(np.float32)


def blend(x: Array, axis: int, pairs: Array, shares: Array) -> Array:
    shares = shares.reshape(-1, *[1] * (x.ndim - 1 - axis))
    blended: Array = x.take(pairs[:, 0], axis) * (1 - shares) + x.take(pairs[:, 1], axis) * shares
    return blended
