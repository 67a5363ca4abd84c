"""Drops the tasks that no output needs."""

from collections.abc import Collection, Sequence

from convserve.ir.graph import Task, Value


def prune(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """Only the tasks that the results depend on."""
    needed, kept = set(results), []
    for task in reversed(tasks):
        if task.writes in needed:
            needed.update(task.reads)
            kept.append(task)
    return kept[::-1]
