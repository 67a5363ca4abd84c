"""Resizing, through tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array, Pair
from convserve.ir.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Resize(Problem):
    """Constants, for the output's rows and then its columns: int32 [length, taps] source indices,
    and their float32 weights. A window's sources lie within `taps` neighbours, and its weights
    add up to 1.
    """

    taps: Pair

    @property
    def nearest(self) -> bool:
        return self.taps == (1, 1)

    @property
    def bilinear(self) -> bool:
        return self.taps == (2, 2)

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape) * math.prod(self.taps)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return blend(blend(reads[0], 2, *constants[:2]), 3, *constants[2:])

    def sample_constants(self) -> list[Array]:
        tables: list[Array] = []
        for have, want, taps in zip(
            self.input_shape[2:], self.output_shape[2:], self.taps, strict=True
        ):
            sources = np.add.outer(np.arange(want) * have // want, range(taps)).clip(0, have - 1)
            weights = np.random.default_rng(taps).random((want, taps), np.float32)
            tables += sources.astype(np.int32), weights / weights.sum(1, keepdims=True)
        return tables


def centres(have: int, want: int) -> Array:
    """Where each of `want` pixels' centres lies among `have` pixels that span the same."""
    return np.clip((np.arange(want) + 0.5) * have / want - 0.5, 0, have - 1)


def neighbours(positions: Array) -> tuple[Array, Array]:
    """The tables of one axis, for linear interpolation."""
    pairs = np.stack([np.floor(positions), np.ceil(positions)], axis=1)
    shares = (positions - pairs[:, 0]).astype(np.float32)
    return pairs.astype(np.int32), np.stack([1 - shares, shares], axis=1)


def blend(x: Array, axis: int, sources: Array, weights: Array) -> Array:
    weights = weights.T.reshape(weights.shape[1], -1, *[1] * (x.ndim - 1 - axis))
    return np.asarray(sum(x.take(at, axis) * by for at, by in zip(sources.T, weights, strict=True)))
