"""Chooses the form of every tensor between steps, charging for each conversion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convserve.engine.algorithm import Choice
from convserve.engine.graph import Graph, Task, Value
from convserve.engine.problems import Convert, Convolve, Frame, Problem, View
from convserve.engine.tensors import PLAIN, Form, Tensor
from convserve.model.checks import Shape

# The best way to solve a task's problem in given forms, or None if there is none.
Chooser = Callable[[Task], Choice | None]

# Partial routes kept after each task. A network has few live tensors at a time, so few differ.
_BEAM = 8


class Move(NamedTuple):
    task: Task  # its problem in the chosen forms
    choice: Choice | None  # None for a View

    @property
    def seconds(self) -> float:
        return self.choice.seconds if self.choice else 0.0


class _Route(NamedTuple):
    seconds: float
    held: dict[Value, tuple[Form, ...]]  # each live value's forms, the original first
    moves: tuple[Move, ...]  # those since `earlier`
    earlier: "_Route | None"


class Router:
    def __init__(self, graph: Graph, forms: Sequence[Form], choose: Chooser) -> None:
        self._graph = graph
        self._forms = forms
        self._choose = choose
        self._given = {port.value: port.tensor.form for port in graph.input_ports}
        self._wanted = {port.value: port.tensor for port in graph.output_ports}
        self._last_read = {v: i for i, task in enumerate(graph.tasks) for v in task.reads}
        self._conversions: dict[tuple[Value, Form, Form], Move | None] = {}

    def cheapest(self, home: Form | None = None) -> list[Move] | None:
        """With `home`, tensors between steps lie in that form wherever a step can write it."""
        routes = [_Route(0.0, {value: (form,) for value, form in self._given.items()}, (), None)]
        for position, task in enumerate(self._graph.tasks):
            options = list(self._options(task))
            if home is not None and task.writes not in self._wanted:
                options = [move for move in options if move.task.problem.dst == home] or options
            onward = (self._advance(route, move, position) for route in routes for move in options)
            routes = _best_distinct([route for route in onward if route])
        finished = _best_distinct([done for route in routes if (done := self._finish(route))])
        return _moves(finished[0]) if finished else None

    def _options(self, task: Task) -> Iterator[Move]:
        problem = task.problem
        if isinstance(problem, View):
            yield Move(task, None)
            return
        for src in self._sources(task):
            for dst in self._destinations(task):
                formed = task._replace(problem=replace(problem, src=src, dst=dst))
                if choice := self._choose(formed):
                    yield Move(formed, choice)

    def _inner_forms(self, shape: Shape) -> list[Form]:
        return [*self._forms, PLAIN] if len(shape) == 4 else [PLAIN]

    def _sources(self, task: Task) -> list[Form]:
        if isinstance(task.problem, Frame):
            return [task.problem.reads[0].form]
        forms = self._inner_forms(task.problem.input_shape)
        # The caller's form, unless another operand would have to be rounded into it.
        given = {self._given.get(value) for value in task.reads[: len(task.problem.inputs)]}
        if len(given) == 1 and (form := given.pop()):
            forms.append(form)
        return list(dict.fromkeys(forms))

    def _destinations(self, task: Task) -> list[Form]:
        forms = self._inner_forms(task.problem.output_shape)
        if wanted := self._wanted.get(task.writes):
            # A narrow output type must not round what a residual add or a later step reads.
            residual = isinstance(task.problem, Convolve) and task.problem.residual
            if wanted.form.dtype == "float32" or not (residual or task.writes in self._last_read):
                forms.append(wanted.form)
        return list(dict.fromkeys(forms))

    def _advance(self, route: _Route, move: Move, position: int) -> _Route | None:
        task, held = move.task, dict(route.held)
        conversions = self._supply(held, task.node, task.reads, task.problem.reads)
        if conversions is None:
            return None
        for value in task.reads:
            if self._last_read[value] == position and value not in self._wanted:
                held.pop(value, None)
        held[task.writes] = (task.problem.dst,)
        return _extended(route, held, (*conversions, move))

    def _finish(self, route: _Route) -> _Route | None:
        held = dict(route.held)
        conversions = self._supply(held, "output", self._wanted, self._wanted.values())
        return None if conversions is None else _extended(route, {}, tuple(conversions))

    def _supply(
        self,
        held: dict[Value, tuple[Form, ...]],
        node: str,
        values: Iterable[Value],
        tensors: Iterable[Tensor],
    ) -> list[Move] | None:
        """The conversions that put these values in these forms, noted in `held`."""
        moves = []
        for value, tensor in zip(values, tensors, strict=True):
            if value in self._graph.constants or tensor.form in held[value]:
                continue
            key = value, held[value][0], tensor.form
            if key not in self._conversions:
                self._conversions[key] = self._conversion(node, value, key[1], tensor)
            if (move := self._conversions[key]) is None:
                return None
            moves.append(move)
            held[value] += (tensor.form,)
        return moves

    def _conversion(self, node: str, value: Value, src: Form, wanted: Tensor) -> Move | None:
        shape, dst = wanted
        kind: type[Problem] = View if src.same_bytes(dst, shape) else Convert
        problem = kind(inputs=(shape,), output_shape=shape, src=src, dst=dst)
        task = Task(node, problem, (value,), value)
        if kind is View:
            return Move(task, None)
        return Move(task, choice) if (choice := self._choose(task)) else None


def _extended(
    route: _Route, held: dict[Value, tuple[Form, ...]], moves: tuple[Move, ...]
) -> _Route:
    return _Route(route.seconds + sum(move.seconds for move in moves), held, moves, route)


def _best_distinct(routes: list[_Route]) -> list[_Route]:
    distinct: dict[object, _Route] = {}
    for route in sorted(routes, key=lambda route: route.seconds):
        distinct.setdefault(tuple(route.held.values()), route)
        if len(distinct) == _BEAM:
            break
    return list(distinct.values())


def _moves(route: _Route | None) -> list[Move]:
    moves: list[Move] = []
    while route:
        moves += reversed(route.moves)
        route = route.earlier
    return moves[::-1]
