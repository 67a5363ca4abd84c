"""Plans a network at a new size as it was planned at a similar one, without a search.

Text readers send a new width with nearly every call. The same algorithms also share their weights.
"""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convserve.engine.assemble.selection import Selection
from convserve.engine.backend.algorithm import Choice
from convserve.engine.tune.tuner import Tuner
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert, Problem, View
from convserve.ir.problems.window import Windowed

_FEWEST_TASKS = 8  # a search over fewer is quick
_MOST_STEPS = 4096  # remembered in all


class _Step(NamedTuple):
    """A selection without its weights, which a precedent must not keep alive."""

    node: str
    value: Value
    plain: Problem | None  # as the graph had it; None for a conversion
    formed: Problem
    choice: Choice | None


class Precedents:
    def __init__(self, tuner: Tuner) -> None:
        self._tuner = tuner
        self._known: dict[Hashable, list[_Step]] = {}
        self._lock = threading.Lock()

    def follow(self, graph: Graph) -> list[Selection] | None:
        steps = self._known.get(_kind(graph))
        if steps is None:
            return None
        tasks = {task.writes: task for task in graph.tasks}
        shapes = {value: tensor.shape for value, tensor in graph.input_ports}
        selections = []
        for step in steps:
            if step.plain is None:
                task = _conversion(step, shapes[step.value])
            else:
                task = _in_forms(tasks[step.value], step)
                shapes[step.value] = task.problem.output_shape
            choice = None if task.problem.is_view else self._like(step, task.problem)
            if choice is None and not task.problem.is_view:
                return None
            selections.append(Selection(task, choice))
        return selections

    def remember(self, graph: Graph, selections: Sequence[Selection]) -> None:
        if not _FEWEST_TASKS <= len(graph.tasks) <= len(selections) <= _MOST_STEPS:
            return
        plain = {task.writes: task.problem for task in graph.tasks}
        steps = [  # a value's own task comes before its conversions
            _Step(task.node, task.writes, plain.pop(task.writes, None), task.problem, choice)
            for task, choice in selections
        ]
        with self._lock:
            self._known[_kind(graph)] = steps
            while sum(map(len, self._known.values())) > _MOST_STEPS:
                del self._known[next(iter(self._known))]

    def _like(self, step: _Step, problem: Problem) -> Choice | None:
        if step.choice is None:
            return self._tuner.modelled(problem)
        if problem == step.formed:
            return step.choice
        candidate, device = step.choice.candidate, self._tuner.device
        algorithm = candidate.algorithm
        if not (algorithm.takes(problem) and algorithm.usable(problem, device)):
            return self._tuner.modelled(problem)
        if candidate.variant not in algorithm.variants(problem, device):
            return self._tuner.modelled(problem, algorithm.name)
        growth = problem.operations / max(1, step.formed.operations)
        return Choice(candidate, step.choice.seconds * growth)


def _kind(graph: Graph) -> Hashable:
    """Equal for one network at sizes whose arithmetic has the same power of two."""
    tasks = tuple((it.reads, it.writes, *_traits(it)) for it in graph.tasks)
    ports = tuple((value, it.form) for value, it in (*graph.input_ports, *graph.output_ports))
    return graph.precision, graph.operations.bit_length(), ports, tasks


def _traits(task: Task) -> tuple[Hashable, ...]:
    problem, operands = task.problem, (*task.problem.reads, task.problem.writes)
    weights = isinstance(problem, Windowed) and task.constants and task.constants.key
    return type(problem), weights, *((len(it.shape), *it[1:]) for it in operands)


def _in_forms(task: Task, step: _Step) -> Task:
    problem, formed = task.problem, step.formed
    if problem == step.plain:
        return task._replace(problem=formed)
    pairs = zip((*problem.reads, problem.writes), (*formed.reads, formed.writes), strict=True)
    *reads, writes = (new._replace(form=old.form) for new, old in pairs)
    return task._replace(problem=replace(problem, reads=tuple(reads), writes=writes))


def _conversion(step: _Step, shape: tuple[int, ...]) -> Task:
    source, target = (it._replace(shape=shape) for it in (*step.formed.reads, step.formed.writes))
    kind = View if source.form.same_bytes(target.form, shape) else Convert
    return Task(step.node, kind(reads=(source,), writes=target), (step.value,), step.value)
