"""Max, min and average pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.window import Windowed


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    """The max, min or average of each window's pixels inside the input. Each passes a NaN on.

    With `count_padding` an average divides by the window's positions inside the padded input.
    """

    kind: str
    count_padding: bool = False

    @property
    def is_global(self) -> bool:
        """Whether its one window is the whole image."""
        whole = self.kernel == self.input_shape[2:] and self.output_shape[2:] == (1, 1)
        return whole and self.dilation == (1, 1) and not any(self.pads)

    @property
    def sign(self) -> int:
        """A min is the max of the negated values, negated. 0 for an average."""
        return {"max": 1, "min": -1}.get(self.kind, 0)

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape) * math.prod(self.kernel)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        (x,) = reads
        if self.kind == "max":
            return reduce(np.maximum, (it for *_, it in self.under_taps(x, constant=-np.inf)))
        if self.kind == "min":
            return reduce(np.minimum, (it for *_, it in self.under_taps(x, constant=np.inf)))
        total = reduce(np.add, (it for *_, it in self.under_taps(x)))
        average: Array = total / np.outer(self._divisors(0), self._divisors(1))
        return average

    def _divisors(self, axis: int) -> Array:
        before, after = self.pads[axis::2] if self.count_padding else (0, 0)
        at = np.array([self.positions(axis, tap) for tap in range(self.kernel[axis])])
        count: Array = ((at >= -before) & (at < self.input_shape[2 + axis] + after)).sum(0)
        return count.clip(1)
