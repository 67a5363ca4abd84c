"""Views of a tensor: reshaped, transposed, sliced or broadcast, whatever its form in memory."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Shape
from convserve.ir.tensors import Tensor

MOST_RUNS = 8  # kernels nest this many loops


class Run(NamedTuple):
    """A loop that takes `length` steps along an axis of the base. A step of 0 repeats a value."""

    length: int
    axis: int
    step: int


class Span(NamedTuple):
    """The indices that a slice keeps."""

    start: int
    length: int
    step: int = 1


class Walk(NamedTuple):
    """A path through a buffer, in items."""

    first: int
    strides: tuple[int, ...]


class Access(NamedTuple):
    """Each axis of the view is a nest of runs, the outermost first. None has a length of 1."""

    base: Shape
    starts: tuple[int, ...]  # on each axis of the base
    axes: tuple[tuple[Run, ...], ...]

    @classmethod
    def whole(cls, shape: Shape) -> "Access":
        axes = (() if n == 1 else (Run(n, axis, 1),) for axis, n in enumerate(shape))
        return cls(shape, (0,) * len(shape), tuple(axes))

    @classmethod
    def of_runs(cls, base: Shape, starts: Iterable[int], runs: Iterable[Run]) -> "Access":
        """With an axis for each run."""
        return cls(base, tuple(starts), tuple(() if it.length == 1 else (it,) for it in runs))

    @classmethod
    def box(cls, base: Shape, starts: Iterable[int], shape: Shape) -> "Access":
        return cls(base, tuple(starts), cls.whole(shape).axes)

    @property
    def shape(self) -> Shape:
        return tuple(map(_length, self.axes))

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.axes for run in runs]

    @property
    def is_whole(self) -> bool:
        return len(self.axes) == len(self.base) and self == Access.whole(self.base)

    @property
    def is_permutation(self) -> bool:
        """Whether it shows each of the base's values once, with no axis reversed."""
        runs = self.runs
        return all(run.step > 0 for run in runs) and _length(runs) == math.prod(self.base)

    def transposed(self, order: Iterable[int]) -> "Access":
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def broadcast(self, shape: Shape) -> "Access":
        given = ((),) * (len(shape) - len(self.axes)) + self.axes
        pairs = zip(given, shape, strict=True)
        return self._replace(axes=tuple(it or ((Run(n, 0, 0),) * (n != 1)) for it, n in pairs))

    def compacted(self) -> "Access":
        """The inverse of `broadcast`: an axis that only repeats gets a length of 1."""
        axes = (runs if any(run.step for run in runs) else () for runs in self.axes)
        return self._replace(axes=tuple(axes))

    def reshaped(self, shape: Sequence[int]) -> "Access | None":
        """None if an axis would end in the middle of a run, or the shape has another size."""
        waiting, axes = _merged(self.runs), []
        for length in reversed(shape):
            runs: list[Run] = []
            while length != 1:
                if not waiting:
                    return None
                run = waiting.pop()
                if run.length == length or length % run.length == 0:
                    length = 1 if run.length == length else length // run.length
                elif run.length % length == 0:
                    waiting.append(Run(run.length // length, run.axis, run.step * length))
                    run, length = run._replace(length=length), 1
                else:
                    return None
                runs.append(run)
            axes.append(tuple(runs[::-1]))
        view = self._replace(axes=tuple(axes[::-1]))
        return view if not waiting and len(view.runs) <= MOST_RUNS else None

    def sliced(self, axis: int, span: Span) -> "Access | None":
        """None if the span cuts through an inner run."""
        runs, starts = self.axes[axis], list(self.starts)
        if span == (0, _length(runs), 1) or not runs:
            return self
        inner = _length(runs[1:])
        kept: tuple[Run, ...] = ()
        if span.length != 1:
            if inner != 1 and (span.step != 1 or span.start % inner or span.length % inner):
                return None
            outer = Run(span.length // inner, runs[0].axis, runs[0].step * span.step)
            kept = runs[1:] if outer.length == 1 else (outer, *runs[1:])
        index = span.start
        for run in reversed(runs):
            if run.step:
                starts[run.axis] += index % run.length * run.step
            index //= run.length
        return Access(self.base, tuple(starts), (*self.axes[:axis], kept, *self.axes[axis + 1 :]))

    def undone(self, other: "Access") -> "Access | None":
        """`other`, of this permutation's shape, rearranged as this one's base is."""
        runs = self.runs
        split = other.reshaped([run.length for run in runs])
        order = sorted(range(len(runs)), key=lambda at: (runs[at].axis, -runs[at].step))
        return split and split.transposed(order).reshaped(self.base)

    def applied_to(self, other: "Access") -> "Access | None":
        """`other`, which has the shape of this permutation's base, rearranged as this one is."""
        runs = self.runs
        order = sorted(range(len(runs)), key=lambda at: (runs[at].axis, -runs[at].step))
        split = other.reshaped([runs[at].length for at in order])
        return split and split.transposed(map(order.index, range(len(runs)))).reshaped(self.shape)

    def base_axes(self, axes: Collection[int]) -> tuple[int, ...] | None:
        """The base's axes that these of a permutation's are made of, unless others share them."""
        inside, outside = (
            {
                run.axis
                for axis, runs in enumerate(self.axes)
                for run in runs
                if (axis in axes) == it
            }
            for it in (True, False)
        )
        return tuple(sorted(inside)) if self.is_permutation and not inside & outside else None

    def reduced(self, axes: Collection[int], base: Shape) -> "Access":
        """Of a new base, in which the `base_axes` of these have a length of 1."""
        kept = (() if axis in axes else runs for axis, runs in enumerate(self.axes))
        return Access(base, self.starts, tuple(kept))

    def walk(self, tensor: Tensor) -> Walk:
        """Through the base's memory, with a stride for each run."""
        strides = tensor.strides
        first = sum(start * stride for start, stride in zip(self.starts, strides, strict=True))
        return Walk(first, tuple(run.step and run.step * strides[run.axis] for run in self.runs))

    def of(self, array: Array) -> Array:
        """A view of a row-major array with the base's values, with an axis for each run."""
        first, strides = self.walk(Tensor(self.base))
        lengths = [run.length for run in self.runs]
        steps = [stride * array.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(array.reshape(-1)[first:], lengths, steps)


def _length(runs: Iterable[Run]) -> int:
    return math.prod(run.length for run in runs)


def _merged(runs: Iterable[Run]) -> list[Run]:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].axis == run.axis and merged[-1].step == run.step * run.length:
            run = run._replace(length=merged.pop().length * run.length)
        merged.append(run)
    return merged
