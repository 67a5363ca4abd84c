"""A Plan as formulas of its Graph's lengths, which give the Plans at nearby sizes."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from convserve.engine.assemble.assembly import Solution, solve
from convserve.engine.assemble.layout import Layout, lay_out
from convserve.engine.assemble.schedule import Schedule, schedule
from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.plan import Plan, Selection
from convserve.engine.planning.precedents import carried_over, in_forms_of, outline
from convserve.engine.tune.tuner import Tuner
from convserve.ir.graph import Graph, Origin, Task
from convserve.ir.problems import Problem
from convserve.tracing.formula import Formula, formula_of, tracing
from convserve.tracing.numbers import Untraceable

_MOST_FORMULAS = 4  # of one step
_SPARE = 1.25  # in an arena that has been outgrown once, so that the next sizes fit it too


class _StepTemplate:
    """Blocking turns on thresholds, so a step has a formula for each stretch between them."""

    def __init__(self, tuner: Tuner, candidate: Candidate, problem: Formula[Problem]) -> None:
        self._tuner, self._candidate, self._problem = tuner, candidate, problem
        self._formulas: list[Formula[Solution]] = []
        self._traceable = True

    def solution(self, task: Task, lengths: Sequence[int]) -> Solution | None:
        for formula in self._formulas:
            if found := formula(lengths):
                return found
        candidate = carried_over(self._tuner, self._candidate, task.problem)
        if candidate is None:
            return None
        found = solve(self._tuner.device, task, candidate)
        if self._traceable and len(self._formulas) < _MOST_FORMULAS:
            new = formula_of(partial(self._traced, task, found), lengths)
            if new and new(lengths) == found:
                self._formulas = [new, *self._formulas]
            else:
                self._traceable = False
        return found

    def _traced(self, task: Task, found: Solution, lengths: Sequence[int]) -> Solution:
        algorithm, given = found.candidate.algorithm, (found.candidate.variant, self._tuner.device)
        problem = self._problem(lengths)
        assert problem is not None
        packing = algorithm.packing(task.problem, *given)
        if not algorithm.suits(problem, *given) or algorithm.packing(problem, *given) != packing:
            raise Untraceable
        return found._replace(recipe=algorithm.plan(problem, *given))


class _Room(NamedTuple):
    """A layout, which holds any buffers that are no larger than its own."""

    layout: Layout
    counts: list[int]  # of each step's workspaces
    sizes: list[int]  # of each storage, then of each workspace


class Template:
    def __init__(
        self, tuner: Tuner, graph: Graph, origin: Origin, plan: Plan, held: Callable[[Graph], Graph]
    ) -> None:
        """`graph` is the origin's, as `held` changes it for the device, and `plan` is its Plan."""
        self.operations = graph.operations
        self._device, self._seconds = tuner.device, plan.seconds
        self._schedule: Formula[Schedule] | None = None  # stays None if it cannot be traced
        self._room: _Room | None = None
        with tracing(origin.lengths) as (trace, lengths):

            def copier(task: Task) -> Choice:
                plain = Formula(trace, task.problem, guarded=False)(origin.lengths)
                return tuner.ranked(plain, None)[0]

            traced = origin.formula(lengths)
            assert traced is not None
            traced = held(traced)
            tasks = in_forms_of(outline(graph, plan.selections), traced)
            selections = list(map(Selection, tasks, (it.choice for it in plan.selections)))
            if any(task.problem.is_view != (choice is None) for task, choice in selections):
                raise Untraceable
            scheduled = schedule(self._device, traced, selections, copier)
            problems = [Formula(trace, it.task.problem, guarded=False) for it in scheduled.work]
            self._steps = [
                solve(self._device, work.task, work.choice.candidate)
                if problem.is_constant
                else _StepTemplate(tuner, work.choice.candidate, problem)
                for work, problem in zip(scheduled.work, problems, strict=True)
            ]
            self._schedule = Formula(trace, scheduled)

    def plan(self, graph: Graph, lengths: Sequence[int]) -> Plan | None:
        """None if at these lengths a conversion or a copy would come or go."""
        scheduled = self._schedule and self._schedule(lengths)
        if not scheduled:
            return None
        tasks, solutions = [it.task for it in scheduled.work], []
        for step, task in zip(self._steps, tasks, strict=True):
            solution = step if isinstance(step, Solution) else step.solution(task, lengths)
            if solution is None:
                return None
            solutions.append(solution)
        layout = self._layout(scheduled, [it.recipe.workspace for it in solutions])
        steps = tuple(map(Solution.step, solutions, tasks, layout.buffers))
        seconds = self._seconds * graph.operations / max(1, self.operations)
        return Plan(graph.inputs, graph.outputs, steps, layout.arena_bytes, seconds, template=self)

    def _layout(self, scheduled: Schedule, workspaces: list[tuple[int, ...]]) -> Layout:
        room, counts = self._room, list(map(len, workspaces))
        sizes = [*scheduled.sizes, *(size for it in workspaces for size in it)]
        if room and room.counts == counts:
            if all(map(operator.le, sizes, room.sizes)):
                return room.layout
            pairs = zip(sizes, room.sizes, strict=True)
            sizes = [had if size <= had else int(size * _SPARE) for size, had in pairs]
        given = iter(sizes)
        scheduled = scheduled._replace(sizes=[next(given) for _ in scheduled.sizes])
        workspaces = [tuple(next(given) for _ in range(count)) for count in counts]
        layout = lay_out(scheduled, workspaces, self._device.alignment)
        self._room = _Room(layout, counts, sizes)
        return layout


class Templates:
    """Those that a Plan still holds. Each serves from half of its own arithmetic to double."""

    def __init__(self) -> None:
        self._live = WeakValueDictionary[tuple[Hashable, int], Template]()

    def add(self, kind: Hashable, template: Template) -> None:
        self._live[kind, template.operations.bit_length()] = template

    def near(self, kind: Hashable, operations: int) -> Template | None:
        for step in (0, -1, 1):
            template = self._live.get((kind, operations.bit_length() + step))
            if template and operations / 2 <= template.operations <= operations * 2:
                return template
        return None
