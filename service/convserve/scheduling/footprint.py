"""The memory that graphs and Plans take as Python objects, by tracemalloc's count."""

import weakref

from convserve.engine.backend.resource import Budget


def graph_object_bytes(tasks: int) -> int:
    return 4096 + 1200 * tasks


def plan_object_bytes(steps: int) -> int:
    """With its Executions and its series in the metrics."""
    return 8192 + 6500 * steps


def charge(budget: Budget, holder: object, nbytes: int) -> None:
    """Reserves the bytes for as long as `holder` lives."""
    budget.reserve(nbytes)
    weakref.finalize(holder, budget.release, nbytes)
