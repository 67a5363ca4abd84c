"""Problems that scale each line of a tensor by what they find along it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem
from convserve.ir.tensors import Form, Tensor


@dataclass(frozen=True, kw_only=True)
class AlongLines(Problem):
    axes: tuple[int, ...]  # that make up a line; neighbours, in order

    @property
    def lines(self) -> tuple[int, int, int] | None:
        """Its memory as [outer][length][inner], if the input and the output both lie so."""
        if self.src.layout != self.dst.layout or self.src.is_blocked:
            return None
        shape = self.output_shape
        order = (0, 2, 3, 1) if self.src.layout == "nhwc" else range(len(shape))
        marks = [(axis in self.axes, shape[axis]) for axis in order]
        first = next(at for at, (along, _) in enumerate(marks) if along)
        end = first + len(self.axes)
        if tuple(order[first:end]) != self.axes:
            return None
        outer, length, inner = (
            math.prod(n for _, n in it) for it in (marks[:first], marks[first:end], marks[end:])
        )
        return outer, length, inner


@dataclass(frozen=True, kw_only=True)
class Softmax(AlongLines):
    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return softmax(reads[0], self.axes)


@dataclass(frozen=True, kw_only=True)
class Normalise(AlongLines):
    """(x - mean) / sqrt(variance + epsilon), then times a gain and plus a shift if it reads them.

    Those two are plain float32, with a value for each place in a line.
    """

    epsilon: float
    centred: bool = True  # else the mean is taken as 0

    def reads_in(self, src: Form, dst: Form) -> tuple[Tensor, ...]:
        return self.reads[0].in_form(src), *self.reads[1:]

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        x, *affine = reads
        x = x - x.mean(self.axes, keepdims=True) if self.centred else x
        y: Array = x / np.sqrt(np.square(x).mean(self.axes, keepdims=True) + self.epsilon)
        for function, operand in zip((np.multiply, np.add), affine, strict=False):
            y = function(y, operand)
        return y


def softmax(x: Array, axes: int | tuple[int, ...]) -> Array:
    powers: Array = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    powers /= powers.sum(axes, keepdims=True)
    return powers
