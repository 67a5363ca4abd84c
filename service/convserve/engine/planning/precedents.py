"""Plans a network at a new size as it was planned at a similar one, without a search.

The same algorithms also share their weights.
"""

import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.plan import Selection
from convserve.engine.tune.tuner import Tuner
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert, Problem, View
from convserve.ir.problems.window import Windowed

_FEWEST_TASKS = 8  # a search over fewer is quick
_MOST_STEPS = 4096  # remembered in all


class Outlined(NamedTuple):
    """A selection without its weights, which a precedent must not keep alive."""

    node: str
    value: Value
    converts: bool  # whether planning added it
    formed: Problem
    choice: Choice | None


class Precedents:
    def __init__(self, tuner: Tuner) -> None:
        self._tuner = tuner
        self._known: dict[Hashable, list[Outlined]] = {}
        self._lock = threading.Lock()

    def follow(self, graph: Graph) -> list[Selection] | None:
        steps = self._known.get(_kind(graph))
        if steps is None:
            return None
        selections = []
        for step, task in zip(steps, in_forms_of(steps, graph), strict=True):
            choice = None if task.problem.is_view else self._like(step, task.problem)
            if choice is None and not task.problem.is_view:
                return None
            selections.append(Selection(task, choice))
        return selections

    def remember(self, graph: Graph, selections: Sequence[Selection]) -> None:
        if not _FEWEST_TASKS <= len(graph.tasks) <= len(selections) <= _MOST_STEPS:
            return
        with self._lock:
            self._known[_kind(graph)] = outline(graph, selections)
            while sum(map(len, self._known.values())) > _MOST_STEPS:
                del self._known[next(iter(self._known))]

    def _like(self, step: Outlined, problem: Problem) -> Choice | None:
        if step.choice is None:
            return self._tuner.modelled(problem)
        if problem == step.formed:
            return step.choice
        candidate = carried_over(self._tuner, step.choice.candidate, problem)
        growth = problem.operations / max(1, step.formed.operations)
        return Choice(candidate, step.choice.seconds * growth) if candidate else None


def outline(graph: Graph, selections: Sequence[Selection]) -> list[Outlined]:
    own = {task.writes: False for task in graph.tasks}
    return [  # a value's own task comes before its conversions
        Outlined(task.node, task.writes, own.pop(task.writes, True), task.problem, choice)
        for task, choice in selections
    ]


def in_forms_of(steps: Sequence[Outlined], graph: Graph) -> Iterator[Task]:
    """A task for each step, at this graph's sizes."""
    tasks = {task.writes: task for task in graph.tasks}
    shapes = {value: tensor.shape for value, tensor in graph.input_ports}
    for step in steps:
        if step.converts:
            yield _conversion(step, shapes[step.value])
        else:
            shapes[step.value] = tasks[step.value].problem.output_shape
            yield _in_forms(tasks[step.value], step.formed)


def carried_over(tuner: Tuner, candidate: Candidate, problem: Problem) -> Candidate | None:
    """The candidate if it is right at this size too, or else the cost model's nearest."""
    algorithm = candidate.algorithm
    if algorithm.takes(problem) and algorithm.suits(problem, candidate.variant, tuner.device):
        return candidate
    choice = tuner.modelled(problem, algorithm.name) or tuner.modelled(problem)
    return choice and choice.candidate


def _kind(graph: Graph) -> Hashable:
    """Equal for one network at sizes whose arithmetic has the same power of two."""
    tasks = tuple((it.reads, it.writes, *_traits(it)) for it in graph.tasks)
    ports = tuple((value, it.form) for value, it in (*graph.input_ports, *graph.output_ports))
    return graph.precision, graph.operations.bit_length(), ports, tasks


def _traits(task: Task) -> tuple[Hashable, ...]:
    problem, operands = task.problem, (*task.problem.reads, task.problem.writes)
    weights = isinstance(problem, Windowed) and task.constants and task.constants.key
    return type(problem), weights, *((len(it.shape), *it[1:]) for it in operands)


def _in_forms(task: Task, formed: Problem) -> Task:
    problem = task.problem
    pairs = zip((*problem.reads, problem.writes), (*formed.reads, formed.writes), strict=True)
    *reads, writes = (new._replace(form=old.form) for new, old in pairs)
    return task._replace(problem=replace(problem, reads=tuple(reads), writes=writes))


def _conversion(step: Outlined, shape: tuple[int, ...]) -> Task:
    source, target = (it._replace(shape=shape) for it in (*step.formed.reads, step.formed.writes))
    kind = View if source.form.same_bytes(target.form, shape) else Convert
    return Task(step.node, kind(reads=(source,), writes=target), (step.value,), step.value)
