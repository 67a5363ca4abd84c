"""What the ops have in common: one variant, and a cost that is their memory traffic."""

from collections.abc import Sequence
from typing import Generic

from convserve.engine.backend.algorithm import Algorithm, P, Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.runtime.launch import recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target

# A task moves about this many values: far more work than handing it to a thread.
TASK_VALUES = 8192


class Op(Algorithm[P, None, Target], Generic[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return True

    def variants(self, problem: P, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: P, variant: None, device: Target) -> float:
        cycles = problem.moved_bytes * device.costs.op_byte + self._cycles(problem, device)
        return timing.seconds(device, cycles, problem.operations // TASK_VALUES)

    def _cycles(self, problem: P, device: Target) -> float:
        """Besides those of its memory traffic."""
        return problem.operations / device.lanes

    def _recipe(
        self, device: Target, problem: P, kernel: str, arguments: Fields, tasks: int
    ) -> Recipe:
        launch = device.library.launch(kernel, arguments, tasks, problem.operations)
        return recipe(device.threads, [launch])
