"""Softmax along one axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Softmax(Problem):
    axis: int

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return softmax(reads[0], self.axis)


def softmax(x: Array, axis: int) -> Array:
    powers: Array = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers
