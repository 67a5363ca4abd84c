"""Problems with a window that slides over height and width."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array, Pair
from convserve.ir.problems.base import Problem

Pads = tuple[int, int, int, int]  # top, left, bottom, right
PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
BORDERS = (*PADDING_MODES, "symmetric")  # a Filter's, which may also reach past the far side


@dataclass(frozen=True, kw_only=True)
class Windowed(Problem):
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)

    def window(self, axis: int) -> tuple[int, int, int, int]:
        """Taps, stride, dilation and leading padding: down for axis 0, across for 1."""
        return self.kernel[axis], self.stride[axis], self.dilation[axis], self.pads[axis]

    def along(self, axis: int) -> tuple[int, int, int, int, int, int]:
        """The input's and the output's length on that axis, then its `window`."""
        return self.input_shape[2 + axis], self.output_shape[2 + axis], *self.window(axis)

    def positions(self, axis: int, tap: int) -> Array:
        """Where a tap falls in each window along an axis, counted from the first pixel."""
        _, windows, _, stride, dilation, pad = self.along(axis)
        return np.arange(windows) * stride + tap * dilation - pad

    def padded(self, x: Array, mode: str) -> Array:
        """With zeros as the constant."""
        x = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
        for axis, size in enumerate(self.input_shape[2:]):
            positions = np.arange(-self.pads[axis], size + self.pads[2 + axis])
            x = x.take(_inside(positions, size, mode), 2 + axis)
        return x

    def under_taps(
        self, x: Array, mode: str = "zeros", constant: float = 0.0
    ) -> Iterator[tuple[int, int, Array]]:
        """Each tap, with the value under it in every window."""
        bordered = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=constant)
        for i in range(self.kernel[0]):
            rows = bordered.take(_inside(self.positions(0, i), x.shape[2], mode), 2)
            for j in range(self.kernel[1]):
                yield i, j, rows.take(_inside(self.positions(1, j), x.shape[3], mode), 3)


def _inside(positions: Array, size: int, mode: str) -> Array:
    """The pixels that padding puts at these positions; `size` stands for a constant."""
    if mode in ("reflect", "symmetric"):
        edge = int(mode == "symmetric")
        period = max(2 * (size - 1 + edge), 1)
        return np.asarray(np.minimum(positions % period, period - edge - positions % period))
    if mode == "replicate":
        return positions.clip(0, size - 1)
    if mode == "circular":
        return positions % size
    return np.where((positions >= 0) & (positions < size), positions, size)
