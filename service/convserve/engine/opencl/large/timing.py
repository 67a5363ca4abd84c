"""The part of the cost models that this family shares: work groups on compute units.

The constants here and in each algorithm's model were fitted to timings on an H100.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from convserve.engine.opencl.traits import Traits
from convserve.ir.tensors import ceil_div

V = TypeVar("V")

_LANES = 128  # a cycle is the time in which a compute unit does this many multiply-adds
_REGISTERS, _ITEMS, _GROUPS = 65536, 2048, 32  # what a compute unit can hold
_CACHE_GAIN = 1.15
# Local memory is emulated on edge GPUs and CPUs, and neither has registers for these tiles.
_SMALL_DEVICE_PENALTY = 20


class Work(NamedTuple):
    """One launch."""

    groups: int
    items: int  # of a group
    registers: int  # of an item
    busy: float  # cycles for which a group occupies a compute unit's pipelines
    waiting: float  # cycles for which it waits for memory, which other groups can fill
    moved_bytes: float

    def seconds(self, traits: Traits) -> float:
        share = ceil_div(self.groups, traits.compute_units)
        held = min(_REGISTERS // (self.registers * self.items), _ITEMS // self.items, _GROUPS)
        cycles = math.hypot(share * self.busy, ceil_div(share, max(held, 1)) * self.waiting)
        computing = cycles * 2 * _LANES * traits.compute_units / traits.flops
        moving = self.moved_bytes / (_CACHE_GAIN * traits.bandwidth)
        # The host queues the next launch while this one runs.
        seconds = math.hypot(traits.launch_seconds, computing, moving)
        return seconds if traits.large else seconds * _SMALL_DEVICE_PENALTY


def register_limit(items: int, needed: int) -> int:
    """The most registers that leave room for as many work groups as `needed` does."""
    sharing = max(1, items // 128)  # each quarter of a compute unit has its own registers
    held = max(1, _REGISTERS // (128 * sharing * needed))
    return min(255, _REGISTERS // (128 * sharing * held) // 8 * 8)


def likeliest(variants: Iterable[V], cost: Callable[[V], float], count: int) -> list[V]:
    return sorted(dict.fromkeys(variants), key=cost)[:count]
