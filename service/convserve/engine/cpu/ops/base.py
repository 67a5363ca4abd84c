"""What the ops have in common: one variant, and a cost that is their memory traffic."""

from collections.abc import Sequence
from typing import Generic

from convserve.engine.backend.algorithm import Algorithm, P
from convserve.engine.cpu import cost
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Problem

# A task moves about this many values: far more work than handing it to a thread.
TASK_VALUES = 8192
_BYTES_A_CYCLE = 10


class Op(Algorithm[P, None, Target], Generic[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return True

    def variants(self, problem: P, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: P, variant: None, device: Target) -> float:
        cycles = problem.moved_bytes / _BYTES_A_CYCLE + problem.operations / device.lanes
        if problem.src.layout != problem.dst.layout:
            cycles += self._reordering_cycles(problem)
        return cost.seconds(device, cycles, problem.operations // TASK_VALUES)

    def _reordering_cycles(self, problem: Problem) -> float:
        """What it adds to read one layout and write the other: by default, a value at a time."""
        return 2.0 * problem.operations
