"""Rewrites of a task list that save passes over memory."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from convserve.ir.graph import Task, Value
from convserve.ir.problems import IDENTITY, Activate, Binary, Convolve, Overlap


def prune(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """Only the tasks that the results depend on."""
    needed, kept = set(results), []
    for task in reversed(tasks):
        if task.writes in needed:
            needed.update(task.reads)
            kept.append(task)
    return kept[::-1]


def fuse(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """Moves residual adds and activations into the epilogue of the task before them."""
    readers = Counter([*results, *(value for task in tasks for value in task.reads)])
    done: dict[Value, tuple[int, Task]] = {}
    for position, task in enumerate(tasks):
        private = [done[value] for value in task.reads if value in done and readers[value] == 1]
        # The latest producer first: its output is the one that is still in cache.
        for _, producer in sorted(private, key=lambda entry: -entry[0]):
            if fused := _absorbed(producer, task):
                del done[producer.writes]
                task = fused
                break
        done[task.writes] = position, task
    return [task for _, task in done.values()]


def _absorbed(producer: Task, consumer: Task) -> Task | None:
    first, second = producer.problem, consumer.problem
    if not isinstance(first, Convolve | Overlap | Binary) or first.activation != IDENTITY:
        return None
    if isinstance(second, Activate):
        problem = replace(first, activation=second.activation)
        return producer._replace(problem=problem, writes=consumer.writes)
    if (
        isinstance(first, Convolve)
        and not first.residual
        and isinstance(second, Binary)
        and second.kind == "add"
        and second.inputs[0] == second.inputs[1]
    ):
        residual = next(value for value in consumer.reads if value != producer.writes)
        return producer._replace(
            problem=replace(first, residual=True),
            reads=(*producer.reads, residual),
            writes=consumer.writes,
        )
    return None
