"""Marks the layers whose weights will have left the caches by the next call."""

from collections.abc import Sequence
from dataclasses import replace

from convserve.ir.graph import Task
from convserve.ir.problems import Convolve
from convserve.ir.problems.quantised import QuantisedConvolve

# More weights than this between two runs of a layer leave none of its own in an edge box's caches.
_CACHE_BYTES = 4 << 20


def mark_cold_weights(tasks: Sequence[Task]) -> list[Task]:
    total = sum(task.constants.nbytes for task in tasks if task.constants)
    return [
        task._replace(problem=replace(task.problem, cold_weights=True))
        if isinstance(task.problem, Convolve | QuantisedConvolve)
        and task.constants
        and total - task.constants.nbytes > _CACHE_BYTES
        else task
        for task in tasks
    ]
