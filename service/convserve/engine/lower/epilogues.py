"""Moves residual adds and activations into the convolution before them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from convserve.ir.functions import IDENTITY
from convserve.ir.graph import Task, Value
from convserve.ir.problems import Convolve, Elementwise
from convserve.ir.problems.elementwise import Instruction

_ADD = (Instruction("add", (0, 1)),)


def fuse_epilogues(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:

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
    if not (isinstance(first, Convolve) and isinstance(second, Elementwise)):
        return None
    if first.activation != IDENTITY or second.output_shape != first.output_shape:
        return None
    if second.activation:
        problem = replace(first, activation=second.activation)
        return producer._replace(problem=problem, writes=consumer.writes)
    if second.chain == _ADD and second.reads[0] == second.reads[1] and len(first.reads) == 1:
        residual = next(value for value in consumer.reads if value != producer.writes)
        reads = *producer.reads, residual
        return producer._replace(problem=first.with_residual(), reads=reads, writes=consumer.writes)
    return None
