"""Moves each table into the task that makes its input, if nothing else reads that."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from convserve.ir.constants import Constants
from convserve.ir.graph import Task, Value
from convserve.ir.problems.quantised import Combine, Lookup, QuantisedConvolve, QuantisedMatMul


def fuse_tables(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    readers = Counter([*results, *(value for task in tasks for value in task.reads)])
    done: dict[Value, Task] = {}
    for task in tasks:
        if isinstance(task.problem, Lookup) and readers[task.reads[0]] == 1:
            producer = done[task.reads[0]]
            if isinstance(producer.problem, QuantisedConvolve | QuantisedMatMul | Combine | Lookup):
                assert producer.constants is not None
                assert task.constants is not None
                *rest, first = producer.constants.load()
                table = task.constants.load()[-1][first]
                task = done.pop(producer.writes)._replace(
                    problem=replace(producer.problem, mapped=True),
                    writes=task.writes,
                    constants=Constants.of((producer.constants.key, table.tobytes()), *rest, table),
                )
        done[task.writes] = task
    return list(done.values())
