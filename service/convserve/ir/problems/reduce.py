"""Sums, products and extremes over some axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.elementwise import Chained

# Each under the name of the elementwise function that it repeats.
REDUCTIONS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True, kw_only=True)
class Reduce(Chained):
    """Combines the chain's last result over every axis on which the output has a length of 1.

    A real output is float32, since a sum may be too large for half.
    """

    kind: str
    scale: float = 1.0  # on a real result

    @property
    def axes(self) -> tuple[int, ...]:
        pairs = enumerate(zip(self.chain_shape, self.output_shape, strict=True))
        return tuple(axis for axis, (given, kept) in pairs if given != kept)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        total: Array = REDUCTIONS[self.kind].reduce(self.run_chain(reads), self.axes, keepdims=True)
        return total if self.integer else total * self.scale
