"""Finds layer and RMS normalisations that are spelled out, and gives them their gain and shift."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations

from convserve.ir.graph import Task, Value
from convserve.ir.problems import Elementwise, Normalise, Reduce
from convserve.ir.problems.elementwise import Literal


def name_normalisations(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """The steps that one replaces are left for pruning."""
    readers = Counter([*results, *(value for task in tasks for value in task.reads)])
    made: dict[Value, Task] = {}
    for task in tasks:
        if isinstance(task.problem, Elementwise):
            sources = (made[it] for it in task.reads if it in made and readers[it] == 1)
            affine = next(filter(None, (_with_affine(it, task) for it in sources)), None)
            task = affine or _spelled_out(task, made) or task
        made[task.writes] = task
    return list(made.values())


def _operands(task: Task | None, function: str) -> list[Value]:
    if task and isinstance(task.problem, Elementwise) and not task.problem.integer:
        (step,) = task.problem.chain
        if step.function == function:
            return [at if isinstance(at, Literal) else task.reads[at] for at in step.operands]
    return []


def _mean_of(task: Task | None) -> tuple[Value, tuple[int, ...]] | None:
    if task and isinstance(problem := task.problem, Reduce) and problem.kind == "add":
        count = math.prod(problem.input_shape[axis] for axis in problem.axes)
        return (task.reads[0], problem.axes) if problem.scale == 1 / count else None
    return None


def _inverted(task: Task | None) -> list[Value]:
    match _operands(task, "divide"):
        case [Literal(value=1), bottom]:
            return [bottom]
    return _operands(task, "reciprocal")


def _spelled_out(task: Task, made: dict[Value, Task]) -> Task | None:
    """d / sqrt(mean(d * d) + epsilon), or the product with a reciprocal; d may be x - mean(x)."""
    pairs = [_operands(task, "divide")]
    for first, second in permutations(_operands(task, "multiply"), 2):
        pairs.append([first, *_inverted(made.get(second))])
    for top, bottom in (pair for pair in pairs if len(pair) == 2):
        for total in _operands(made.get(bottom), "sqrt"):
            terms = sorted(
                _operands(made.get(total), "add"), key=lambda it: isinstance(it, Literal)
            )
            if not terms or not isinstance(terms[1], Literal):
                return None
            squares, axes = _mean_of(made.get(terms[0])) or (None, ())
            if _operands(made.get(squares), "multiply") != [top, top]:
                return None
            if axes[-1] - axes[0] >= len(axes):  # the kernels take adjacent axes
                return None
            x, mean = _operands(made.get(top), "subtract") or (top, None)
            centred = _mean_of(made.get(mean)) == (x, axes)
            tensor = task.problem.writes
            problem = Normalise(
                reads=(tensor,), writes=tensor, axes=axes, epsilon=terms[1].value, centred=centred
            )
            return task._replace(problem=problem, reads=(x if centred else top,))
    return None


def _with_affine(source: Task, task: Task) -> Task | None:
    problem = source.problem
    if not isinstance(problem, Normalise) or len(problem.reads) == 3 or len(task.reads) != 2:
        return None
    other = 1 - task.reads.index(source.writes)
    line = tuple(n if axis in problem.axes else 1 for axis, n in enumerate(problem.output_shape))
    function = "multiply" if len(problem.reads) == 1 else "add"
    if not _operands(task, function) or task.problem.reads[other].shape != line:
        return None
    return source._replace(
        problem=replace(problem, reads=(*problem.reads, task.problem.reads[other])),
        reads=(*source.reads, task.reads[other]),
        writes=task.writes,
    )
