"""A large convolution on data that repeats, so that a small one gives its whole result."""

from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.ir.problems import Convolve, Problem
from convserve.ir.tensors import Tensor, ceil_div

_PERIOD = 13  # output pixels; a prime, so that no tile or vector is a multiple of it
_FEWEST_PRODUCTS = 1 << 26  # below this the plain reference is quick
_FEWEST_BYTES = 8 << 20  # likewise


class _Axis(NamedTuple):
    edge: int = 0  # outputs at either end whose windows may hold padding
    cut: int = 0  # outputs left out between them, in whole periods


class Abridged:
    """`short` is the problem with most of each long axis left out, or else the problem itself."""

    def __init__(self, problem: Problem, whole: bool = False) -> None:
        self.problem = self.short = problem
        self._axes = [_Axis(), _Axis()]
        large = problem.operations > _FEWEST_PRODUCTS or problem.moved_bytes > _FEWEST_BYTES
        if whole or not (isinstance(problem, Convolve) and large):
            return
        given, result = list(problem.input_shape), list(problem.output_shape)
        for axis, stride in enumerate(problem.stride):
            edge = ceil_div(problem.pads[axis] + problem.pads[2 + axis], stride) + 1
            cut = max(0, (result[2 + axis] - 2 * edge) // _PERIOD - 1) * _PERIOD
            self._axes[axis] = _Axis(edge, cut)
            given[2 + axis] -= cut * stride
            result[2 + axis] -= cut
        self.short = problem.with_shapes(tuple(given), tuple(result))

    def sample_reads(self) -> list[Array]:
        """Those of `short`, repeating along each axis that is cut."""
        reads = self.short.sample_reads()
        for position, tensor in enumerate(self.short.reads):
            for axis, picks in enumerate(self.read_picks(position, tensor) or ()):
                reads[position] = reads[position].take(picks, 2 + axis)
        return reads

    def read_picks(self, position: int, tensor: Tensor) -> list[Array] | None:
        """For each row and column of an operand, the one of `short`'s that it repeats."""
        problem = self.problem
        if (
            self.short is problem
            or not isinstance(problem, Convolve)
            or position > problem.residual
        ):
            return None
        strides = (1, 1) if position else problem.stride
        return [
            np.arange(length) % (_PERIOD * stride if axis.cut else length)
            for length, stride, axis in zip(tensor.shape[2:], strides, self._axes, strict=True)
        ]

    def result_picks(self) -> list[Array] | None:
        """The same for the result, whose ends differ from its middle."""
        if self.short is self.problem:
            return None
        picks = []
        for length, (edge, cut) in zip(self.problem.output_shape[2:], self._axes, strict=True):
            at = np.arange(length)
            middle = np.minimum(at, edge + (at - edge) % _PERIOD)
            picks.append(np.where(at < edge + cut, middle, at - cut))
        return picks
