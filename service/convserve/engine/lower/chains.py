"""Joins elementwise tasks into chains, so that what passes between them is never stored."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from convserve.ir.graph import Task, Value
from convserve.ir.problems.elementwise import (
    COPY,
    MOST_INPUTS,
    MOST_INSTRUCTIONS,
    Chained,
    Elementwise,
    Instruction,
    Literal,
)


def join_chains(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    readers: dict[Value, set[Value]] = defaultdict(set)
    for task in tasks:
        for value in task.reads:
            readers[value].add(task.writes)
    done: dict[Value, Task] = {}
    for task in tasks:
        waiting = list(task.reads) if isinstance(task.problem, Chained) else []
        while waiting:
            value = waiting.pop()
            private = value in done and value not in results and len(readers[value]) == 1
            if private and (joined := _inlined(done[value], task)):
                for source in done.pop(value).reads:
                    readers[source].discard(value)
                    readers[source].add(task.writes)
                task, waiting = joined, list(joined.reads)
        done[task.writes] = task
    return list(done.values())


def _inlined(producer: Task, consumer: Task) -> Task | None:
    first, second = producer.problem, consumer.problem
    if not (isinstance(first, Elementwise) and isinstance(second, Chained)):
        return None
    exact_in_registers = first.dst.dtype in ("int64" if first.integer else "float32", "bool")
    if first.integer != second.integer or not exact_in_registers:
        return None
    if first.output_shape != second.chain_shape:  # it would be computed again for each repeat
        return None
    pairs = zip((*producer.reads, *consumer.reads), (*first.reads, *second.reads), strict=True)
    reads = {value: tensor for value, tensor in pairs if value != producer.writes}
    places = {value: at for at, value in enumerate(reads)}
    chain = _renumbered(first.chain, [places[it] for it in producer.reads], len(reads))
    places[producer.writes] = len(reads) + len(chain) - 1
    if second.chain != (COPY,):
        inputs = [places[it] for it in consumer.reads]
        chain += _renumbered(second.chain, inputs, len(reads) + len(chain))
    if len(reads) > MOST_INPUTS or len(chain) > MOST_INSTRUCTIONS:
        return None
    problem = replace(second, reads=tuple(reads.values()), chain=chain)
    return consumer._replace(problem=problem, reads=tuple(reads))


def _renumbered(
    chain: Sequence[Instruction], inputs: Sequence[int], first_result: int
) -> tuple[Instruction, ...]:
    registers = [*inputs, *range(first_result, first_result + len(chain))]
    return tuple(
        it._replace(
            operands=tuple(at if isinstance(at, Literal) else registers[at] for at in it.operands)
        )
        for it in chain
    )
