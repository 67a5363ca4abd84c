"""Chooses the form of every tensor between steps, charging for each conversion."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.plan import Selection
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert, Convolve, Problem, View
from convserve.ir.tensors import PLAIN, Form, Tensor

# The best way to solve a task's problem in given forms, or None if there is none.
Chooser = Callable[[Task], Choice | None]

_BEAM = 8  # partial paths kept after each task
# Paths that differ in more live tensors are cut to the best, so that a step's time is bounded.
_MOST_OPEN = 24

Held = dict[Value, tuple[Form, ...]]  # each live value's forms, the original first


class _History(NamedTuple):
    selection: Selection
    earlier: "_History | None"


class _Path(NamedTuple):
    seconds: float
    held: Held  # only where the paths differ
    history: _History | None


class FormSearch:
    """A beam search, good for one call of `cheapest`."""

    def __init__(self, graph: Graph, forms: Sequence[Form], choose: Chooser) -> None:
        self._graph = graph
        self._forms = forms
        self._choose = choose
        self._given = {port.value: port.tensor.form for port in graph.input_ports}
        self._wanted = {port.value: port.tensor for port in graph.output_ports}
        self._last_read = {v: i for i, task in enumerate(graph.tasks) for v in task.reads}
        self._agreed: Held = {value: (form,) for value, form in self._given.items()}
        self._choices: dict[Problem, Choice | None] = {}  # for the current task

    def cheapest(self, home: Form | None = None) -> list[Selection] | None:
        """With `home`, tensors between steps lie in that form wherever a step can write it."""
        unread = [it for it in self._wanted if it in self._given and it not in self._last_read]
        paths = [it for it in [self._finished(_Path(0.0, {}, None), unread)] if it]
        for position, task in enumerate(self._graph.tasks):
            self._choices.clear()
            touched = dict.fromkeys((*task.reads, task.writes))
            done = [it for it in touched if self._last_read.get(it, position) == position]
            common = self._options(task, self._uniform_reads(task))
            onward: list[_Path | None] = []
            for path in paths:
                options = common + self._options(task, self._reads_as_held(task, path))
                if home is not None and task.writes not in self._wanted:
                    options = [it for it in options if it.task.problem.dst == home] or options
                advanced = (self._advanced(path, it) for it in options)
                onward += (self._finished(it, done) for it in advanced if it)
            paths = _best_distinct([path for path in onward if path])
            if not paths:
                return None
            for value in done:
                self._agreed.pop(value, None)
            paths = self._settled(paths)
        return _selections(paths[0].history) if paths else None

    def _options(self, task: Task, sources: Sequence[Callable[[Form], Problem]]) -> list[Selection]:
        formed = (source(dst) for source in sources for dst in self._destinations(task))
        found = (self._select(task._replace(problem=it)) for it in dict.fromkeys(formed))
        return [selection for selection in found if selection]

    def _select(self, task: Task) -> Selection | None:
        if task.problem.is_view:
            return Selection(task, None)
        if task.problem not in self._choices:
            self._choices[task.problem] = self._choose(task)
        choice = self._choices[task.problem]
        return choice and Selection(task, choice)

    def _inner_forms(self, *tensors: Tensor) -> list[Form]:
        images = any(len(tensor.shape) == 4 for tensor in tensors)
        codes = [Form("nhwc")] if any(tensor.quantisation for tensor in tensors) else []
        return list(dict.fromkeys([*codes, *self._forms, PLAIN])) if images else [PLAIN]

    def _uniform_reads(self, task: Task) -> list[Callable[[Form], Problem]]:
        """The problem with all its inputs in one form, for each form worth trying."""
        problem = task.problem
        forms = self._inner_forms(*problem.reads)
        if problem.mixes_forms:
            return [self._mixed(task, [form] * len(task.reads)) for form in forms]
        # The caller's form, unless another operand would have to be rounded into it.
        if form := self._given.get(task.reads[0]):
            others = zip(task.reads, problem.reads_in(form, PLAIN), problem.reads, strict=True)
            if all(it == plain or self._given.get(value) == form for value, it, plain in others):
                forms.append(form)
        return [partial(problem.in_forms, form) for form in forms]

    def _reads_as_held(self, task: Task, path: _Path) -> list[Callable[[Form], Problem]]:
        if not task.problem.mixes_forms:
            return []
        held = [(self._held(path.held, value) or (None,))[0] for value in task.reads]
        first = next(filter(None, held), PLAIN)
        return [self._mixed(task, [form or first for form in held])]

    def _mixed(self, task: Task, forms: Sequence[Form]) -> Callable[[Form], Problem]:
        """Constants stay float32: half would lose an epsilon or a large scale."""
        problem = task.problem
        reads = tuple(
            tensor.in_form(Form(form.layout) if value in self._graph.constants else form)
            for value, tensor, form in zip(task.reads, problem.reads, forms, strict=True)
        )
        return lambda dst: replace(problem, reads=reads, writes=problem.writes.in_form(dst))

    def _destinations(self, task: Task) -> list[Form]:
        forms = self._inner_forms(task.problem.writes)
        if wanted := self._wanted.get(task.writes):
            # A narrow output type must not round what a residual add or a later step reads.
            residual = isinstance(task.problem, Convolve) and task.problem.residual
            if wanted.form.dtype == "float32" or not (residual or task.writes in self._last_read):
                forms.append(wanted.form)
        return forms

    def _held(self, held: Held, value: Value) -> tuple[Form, ...]:
        return held.get(value) or self._agreed.get(value, ())

    def _advanced(self, path: _Path, selection: Selection) -> _Path | None:
        task = selection.task
        supplied = self._supplied(path, task.node, zip(task.reads, task.problem.reads, strict=True))
        if supplied is None:
            return None
        supplied.held[task.writes] = (task.problem.dst,)
        history = _History(selection, supplied.history)
        return _Path(supplied.seconds + selection.seconds, supplied.held, history)

    def _finished(self, path: _Path, values: Sequence[Value]) -> _Path | None:
        """Lets go of values that nothing more reads, once those that are outputs are in form."""
        outputs = [(value, self._wanted[value]) for value in values if value in self._wanted]
        supplied = self._supplied(path, "output", outputs)
        if supplied:
            for value in values:
                supplied.held.pop(value, None)
        return supplied

    def _supplied(
        self, path: _Path, node: str, wanted: Iterable[tuple[Value, Tensor]]
    ) -> _Path | None:
        """A copy of the path, with the conversions that put these values in these forms."""
        seconds, held, history = path.seconds, dict(path.held), path.history
        for value, tensor in wanted:
            forms = self._held(held, value)
            if value in self._graph.constants or tensor.form in forms:
                continue
            kind = View if forms[0].same_bytes(tensor.form, tensor.shape) else Convert
            problem = kind(reads=(tensor._replace(form=forms[0]),), writes=tensor)
            if (conversion := self._select(Task(node, problem, (value,), value))) is None:
                return None
            seconds, history = seconds + conversion.seconds, _History(conversion, history)
            held[value] = *forms, tensor.form
        return _Path(seconds, held, history)

    def _settled(self, paths: list[_Path]) -> list[_Path]:
        if max(len(path.held) for path in paths) > _MOST_OPEN:
            paths = paths[:1]
        for value, forms in list(paths[0].held.items()):
            if all(path.held.get(value) == forms for path in paths):
                self._agreed[value] = forms
                for path in paths:
                    del path.held[value]
        return paths


def _best_distinct(paths: list[_Path]) -> list[_Path]:
    distinct: dict[object, _Path] = {}
    for path in sorted(paths, key=lambda path: path.seconds):
        distinct.setdefault(frozenset(path.held.items()), path)
        if len(distinct) == _BEAM:
            break
    return list(distinct.values())


def _selections(history: _History | None) -> list[Selection]:
    selections = []
    while history:
        selection, history = history
        selections.append(selection)
    return selections[::-1]
