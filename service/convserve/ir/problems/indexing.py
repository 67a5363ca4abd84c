"""Problems that find or follow indices, along the middle axis of plain [outer, length, inner]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem
from convserve.ir.problems.reduce import REDUCTIONS


@dataclass(frozen=True, kw_only=True)
class Indexed(Problem):
    """Reads data, then indices [outer or 1, count, inner or 1].

    A negative index counts from the end. One that is out of range stands for the nearest end, so
    that kernels are safe; the host stage then fails the call.
    """

    mixes_forms = True

    @property
    def index_strides(self) -> tuple[int, ...]:
        """0 along an axis on which the indices repeat."""
        indices = self.reads[1]
        return tuple(step * (n > 1) for n, step in zip(indices.shape, indices.strides, strict=True))

    def places(self, indices: Array, shape: Sequence[int]) -> Array:
        length = self.input_shape[1]
        return np.broadcast_to(
            np.where(indices < 0, indices + length, indices).clip(0, length - 1), shape
        )


@dataclass(frozen=True, kw_only=True)
class Take(Indexed):
    @property
    def moved_bytes(self) -> int:
        return 2 * self.writes.nbytes + self.reads[1].nbytes

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return np.take_along_axis(reads[0], self.places(reads[1], self.output_shape), 1)


@dataclass(frozen=True, kw_only=True)
class Put(Indexed):
    """The data with updates [outer, count, inner], its third input, put in one after another."""

    kind: str | None = None  # one of REDUCTIONS, which joins an update to what is there

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        data, indices, updates = reads
        outer, _, inner = np.ix_(*map(range, updates.shape))
        return put(data, (outer, self.places(indices, updates.shape), inner), updates, self.kind)


def put(data: Array, places: tuple[Array, ...], updates: Array, kind: str | None) -> Array:
    result = data.copy()
    if kind is None:
        result[places] = updates
    else:
        REDUCTIONS[kind].at(result, places, updates)
    return result


@dataclass(frozen=True, kw_only=True)
class TopK(Problem):
    """The int64 indices of each line's best values, the best first. A NaN is the largest."""

    largest: bool = True
    prefers_last: bool = False  # among equals

    mixes_forms = True

    @property
    def operations(self) -> int:
        return int(np.prod(self.input_shape))

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return top_indices(reads[0], self.output_shape[1], 1, self.largest, self.prefers_last)


def top_indices(x: Array, count: int, axis: int, largest: bool, prefers_last: bool) -> Array:
    """A stable sort keeps equals in order, and reversing its input or its result turns them."""
    if largest != prefers_last:
        order = x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, kind="stable")
    else:
        order = np.argsort(x, axis, kind="stable")
    return np.asarray((np.flip(order, axis) if largest else order).take(np.arange(count), axis))
