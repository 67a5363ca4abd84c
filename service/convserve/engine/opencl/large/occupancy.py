"""The part of the cost models that this family shares: work groups on compute units."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.traits import Target
from convserve.ir.tensors import ceil_div, round_up

V = TypeVar("V")

FEW_REGISTERS, MOST_REGISTERS = 32, 255  # of an item: what the simplest takes, and the limit
_LANES = 128  # a cycle is the time in which a compute unit does this many multiply-adds


class Work(NamedTuple):
    """One launch."""

    groups: int
    items: int  # of a group
    registers: int  # of an item
    busy: float  # cycles for which a group occupies a compute unit's pipelines
    waiting: float  # cycles for which it waits for memory, which other groups can fill
    moved_bytes: float
    start: float = 0.0  # cycles that only a compute unit's first group waits

    def seconds(self, device: Target, fixed: bool) -> float:
        """`fixed` says whether the sizes are compiled in."""
        costs, units = device.costs, device.traits.compute_units
        share = ceil_div(self.groups, units)
        items = min(costs.unit_registers // self.registers, costs.unit_items)
        held = max(1, min(items // self.items, costs.unit_groups))
        cycles = self.start + math.hypot(share * self.busy, ceil_div(share, held) * self.waiting)
        cycles *= 1.0 if fixed else costs.variable_sizes
        computing = cycles * 2 * _LANES * units / device.flops
        moving = self.moved_bytes / (costs.cache_gain * device.bandwidth)
        # The host queues the next launch while this one runs.
        return costs.large_slowdown * math.hypot(costs.launch_seconds, computing, moving)


def register_limit(items: int, needed: int, costs: Costs) -> int:
    """The most registers that leave room for as many work groups as `needed` does."""
    # Each quarter of a compute unit has its own registers, and takes warps of 32 items.
    most = costs.unit_registers // round_up(items, 4 * 32)
    return min(MOST_REGISTERS, most // max(1, most // needed) // 8 * 8)


def likeliest(variants: Iterable[V], cost: Callable[[V], float], count: int) -> list[V]:
    return sorted(dict.fromkeys(variants), key=cost)[:count]
