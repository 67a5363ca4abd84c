"""Cuts a long launch into slices of its grid, each a short job for the driver."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from convserve.ir.tensors import ceil_div

# Of modelled work. A call waits for about two of these of each other call on the device.
SLICE_SECONDS = 4e-3


class Slice(NamedTuple):
    offset: tuple[int, ...]  # in work items, like the grid
    grid: tuple[int, ...]
    share: float  # of the launch


def slices(
    grid: Sequence[int], local: Sequence[int], wanted: int, most_groups: Sequence[int]
) -> Iterator[Slice]:
    """At least `wanted` boxes of whole work groups, if there are that many, slowest axis first."""
    spans = []
    for items, group, most in reversed(list(zip(grid, local, most_groups, strict=True))):
        groups = items // group
        parts = max(min(wanted, groups), ceil_div(groups, most))
        wanted = ceil_div(wanted, parts)
        spans.append(list(pairwise(groups * part // parts * group for part in range(parts + 1))))
    for box in product(*spans):
        offset = tuple(start for start, _ in reversed(box))
        size = tuple(end - start for start, end in reversed(box))
        yield Slice(offset, size, math.prod(size) / math.prod(grid))
