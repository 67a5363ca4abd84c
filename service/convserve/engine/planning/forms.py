"""Chooses the form of every tensor between steps, charging for each conversion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convserve.checks import Shape
from convserve.engine.assemble.selection import Selection
from convserve.engine.backend.algorithm import Choice
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert, Convolve, Frame, Problem, View
from convserve.ir.tensors import PLAIN, Form, Tensor

# The best way to solve a task's problem in given forms, or None if there is none.
Chooser = Callable[[Task], Choice | None]

# Partial paths kept after each task. A network has few live tensors at a time, so few differ.
_BEAM = 8


class _Path(NamedTuple):
    seconds: float
    held: dict[Value, tuple[Form, ...]]  # each live value's forms, the original first
    selections: tuple[Selection, ...]  # those since `earlier`
    earlier: "_Path | None"


class FormSearch:
    def __init__(self, graph: Graph, forms: Sequence[Form], choose: Chooser) -> None:
        self._graph = graph
        self._forms = forms
        self._choose = choose
        self._given = {port.value: port.tensor.form for port in graph.input_ports}
        self._wanted = {port.value: port.tensor for port in graph.output_ports}
        self._last_read = {v: i for i, task in enumerate(graph.tasks) for v in task.reads}
        self._conversions: dict[tuple[Value, Form, Form], Selection | None] = {}

    def cheapest(self, home: Form | None = None) -> list[Selection] | None:
        """With `home`, tensors between steps lie in that form wherever a step can write it."""
        paths = [_Path(0.0, {value: (form,) for value, form in self._given.items()}, (), None)]
        for position, task in enumerate(self._graph.tasks):
            options = list(self._options(task))
            if home is not None and task.writes not in self._wanted:
                options = [
                    selection for selection in options if selection.task.problem.dst == home
                ] or options
            onward = (
                self._advance(path, selection, position) for path in paths for selection in options
            )
            paths = _best_distinct([path for path in onward if path])
        finished = _best_distinct([done for path in paths if (done := self._finish(path))])
        return _selections(finished[0]) if finished else None

    def _options(self, task: Task) -> Iterator[Selection]:
        problem = task.problem
        if isinstance(problem, View):
            yield Selection(task, None)
            return
        for src in self._sources(task):
            for dst in self._destinations(task):
                formed = task._replace(problem=replace(problem, src=src, dst=dst))
                if choice := self._choose(formed):
                    yield Selection(formed, choice)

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

    def _advance(self, path: _Path, selection: Selection, position: int) -> _Path | None:
        task, held = selection.task, dict(path.held)
        conversions = self._supply(held, task.node, task.reads, task.problem.reads)
        if conversions is None:
            return None
        for value in task.reads:
            if self._last_read[value] == position and value not in self._wanted:
                held.pop(value, None)
        held[task.writes] = (task.problem.dst,)
        return _extended(path, held, (*conversions, selection))

    def _finish(self, path: _Path) -> _Path | None:
        held = dict(path.held)
        conversions = self._supply(held, "output", self._wanted, self._wanted.values())
        return None if conversions is None else _extended(path, {}, tuple(conversions))

    def _supply(
        self,
        held: dict[Value, tuple[Form, ...]],
        node: str,
        values: Iterable[Value],
        tensors: Iterable[Tensor],
    ) -> list[Selection] | None:
        """The conversions that put these values in these forms, noted in `held`."""
        selections = []
        for value, tensor in zip(values, tensors, strict=True):
            if value in self._graph.constants or tensor.form in held[value]:
                continue
            key = value, held[value][0], tensor.form
            if key not in self._conversions:
                self._conversions[key] = self._conversion(node, value, key[1], tensor)
            if (selection := self._conversions[key]) is None:
                return None
            selections.append(selection)
            held[value] += (tensor.form,)
        return selections

    def _conversion(self, node: str, value: Value, src: Form, wanted: Tensor) -> Selection | None:
        shape, dst = wanted
        kind: type[Problem] = View if src.same_bytes(dst, shape) else Convert
        problem = kind(inputs=(shape,), output_shape=shape, src=src, dst=dst)
        task = Task(node, problem, (value,), value)
        if kind is View:
            return Selection(task, None)
        return Selection(task, choice) if (choice := self._choose(task)) else None


def _extended(
    path: _Path, held: dict[Value, tuple[Form, ...]], selections: tuple[Selection, ...]
) -> _Path:
    return _Path(
        path.seconds + sum(selection.seconds for selection in selections), held, selections, path
    )


def _best_distinct(paths: list[_Path]) -> list[_Path]:
    distinct: dict[object, _Path] = {}
    for path in sorted(paths, key=lambda path: path.seconds):
        distinct.setdefault(tuple(path.held.values()), path)
        if len(distinct) == _BEAM:
            break
    return list(distinct.values())


def _selections(path: _Path | None) -> list[Selection]:
    selections: list[Selection] = []
    while path:
        selections += reversed(path.selections)
        path = path.earlier
    return selections[::-1]
