"""Cuts an output into boxes whose input fits the cache, as native/common/window.h walks them."""

from collections.abc import Callable
from typing import NamedTuple

from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

MOST_SCRATCH = 8 << 20  # bytes for each thread

# The longest plain running sum of floats that keeps to each precision on any data.
LONGEST_STRICT_SUM, LONGEST_SUM = 512, 4096


_TASKS_PER_THREAD = 8


class Box(NamedTuple):
    rows: int
    columns: int

    def count(self, problem: Convolve) -> int:
        """In one image."""
        _, _, height, width = problem.output_shape
        return ceil_div(height, self.rows) * ceil_div(width, self.columns)

    def under(self, problem: Convolve) -> "Box":
        """The input that it needs."""
        axes = zip(self, problem.stride, problem.kernel, problem.dilation, strict=True)
        return Box(*((n - 1) * stride + (taps - 1) * gap + 1 for n, stride, taps, gap in axes))


def wanted_tasks(device: Target) -> int:
    """Enough for a thread that falls behind to be helped out."""
    return 1 if device.threads == 1 else _TASKS_PER_THREAD * device.threads


def even_part(length: int, most: int, unit: int = 1) -> int:
    """The size of the fewest near-equal parts of about `most` at most, in whole units."""
    parts = ceil_div(length, round_up(max(most, 1), unit))
    return min(length, round_up(ceil_div(length, parts), unit))


def fit_box(problem: Convolve, unit: Box, widest: int, fits: Callable[[Box], bool]) -> Box:
    """The largest box that fits, or else one unit. Long rows suit the prefetchers best."""
    _, _, height, width = problem.output_shape
    box = Box(height, even_part(width, widest, unit.columns))
    while box.rows > unit.rows and not fits(box):
        box = box._replace(
            rows=even_part(height, box.rows * 2 // 3 // unit.rows * unit.rows, unit.rows)
        )
    while box.columns > unit.columns and not fits(box):
        columns = box.columns // 2 // unit.columns * unit.columns
        box = box._replace(columns=even_part(width, columns, unit.columns))
    return box


def cache_crowding(problem: Convolve, pixels: int) -> float:
    """How many times too many they are for their sets of L1, if nhwc pixels are read together."""
    sets = next(it for it in (1, 2, 4, 8, 64) if it == 64 or problem.in_channels * it % 1024 == 0)
    return max(1, pixels / (9 * sets))
