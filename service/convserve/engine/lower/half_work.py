"""Under fp16, marks the work that may be done wholly in half arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from convserve.ir.constants import Constants
from convserve.ir.graph import Task
from convserve.ir.half_sums import rounds_evenly
from convserve.ir.problems import Convolve, Elementwise, Resize


def mark_half_work(tasks: Sequence[Task], precision: str) -> list[Task]:
    return [
        task._replace(problem=replace(task.problem, in_half=True))
        if precision == "fp16" and _may_be_half(task)
        else task
        for task in tasks
    ]


def _may_be_half(task: Task) -> bool:
    if not task.problem.writes.is_real:
        return False
    if not isinstance(task.problem, Convolve):
        return isinstance(task.problem, Elementwise | Resize)
    if task.problem.precision != "fp16" or task.constants is None:
        return False
    return _rounds_evenly(_Weights(task.constants.key, [task.constants]))


@dataclass(frozen=True)
class _Weights:
    """Is known by its key, and lets go of the arrays once they are judged."""

    key: object
    held: list[Constants] = field(compare=False)


@lru_cache(maxsize=4096)
def _rounds_evenly(weights: _Weights) -> bool:
    return rounds_evenly(weights.held.pop().load()[0])
