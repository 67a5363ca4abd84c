"""Under fp16, marks the work that may be done wholly in half arithmetic.

A convolution that is a pipeline's first or last gets only sums that keep the accuracy contract
on any data. Between two others, whose roundings it takes in and passes on, it may have long runs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from convserve.checks import Array
from convserve.ir import half_sums
from convserve.ir.constants import Constants
from convserve.ir.graph import Task, Value
from convserve.ir.problems import Convolve, Elementwise, Resize
from convserve.ir.problems.elementwise import Literal
from convserve.ir.problems.matmul import Products
from convserve.model.precision import TOLERANCES

_HALF = np.finfo(np.float16)
_GENTLE = frozenset(
    [
        "identity",
        "clip",
        "leaky_relu",
        "sigmoid",
        "silu",
        "hard_sigmoid",
        "hard_swish",
        "gelu",
        "gelu_tanh",
        "tanh",
        "mish",
        "softplus",
        "elu",
        "abs",
        "negate",
        "add",
        "subtract",
        "multiply",
        "divide",
        "min",
        "max",
        "prelu",
    ]
)


def mark_half_work(
    tasks: Sequence[Task], precision: str, constants: Mapping[Value, Constants]
) -> list[Task]:
    if precision != "fp16":
        return list(tasks)
    inner = _after_a_convolution(tasks) & _before_a_convolution(reversed(tasks))
    return [
        task._replace(problem=replace(task.problem, in_half=True))
        if _may_be_half(task, task.writes in inner, constants)
        else task
        for task in tasks
    ]


def _after_a_convolution(tasks: Iterable[Task]) -> set[Value]:
    """The results of the tasks whose first input depends on one."""
    touched: set[Value] = set()
    found = set()
    for task in tasks:
        if task.reads and task.reads[0] in touched:
            found.add(task.writes)
        if isinstance(task.problem, Convolve) or not touched.isdisjoint(task.reads):
            touched.add(task.writes)
    return found


def _before_a_convolution(backwards: Iterable[Task]) -> set[Value]:
    found: set[Value] = set()
    for task in backwards:
        if isinstance(task.problem, Convolve) or task.writes in found:
            found.update(task.reads)
    return found


def _may_be_half(task: Task, is_inner: bool, constants: Mapping[Value, Constants]) -> bool:
    problem = task.problem
    if not problem.writes.is_real:
        return False
    if isinstance(problem, Elementwise):
        given = [constants[it].load()[0] for it in task.reads if it in constants]
        return _is_tame(problem, given)
    if not isinstance(problem, Convolve):
        return isinstance(problem, Products | Resize) and not problem.reads[0].quantisation
    if problem.precision != "fp16" or task.constants is None:
        return False
    # Other functions than clips have errors of their own in half.
    is_short = problem.fan_in <= half_sums.LONGEST_SINGLE_RUN and bool(problem.activation.bounds)
    return _bears_half(_Weights(task.constants.key, [task.constants]), is_inner, is_short)


def _is_tame(problem: Elementwise, constants: Iterable[Array]) -> bool:
    """Whether halves hold its numbers, and no step magnifies what an earlier one rounded off."""
    literals = [
        it.value for step in problem.chain for it in step.operands if isinstance(it, Literal)
    ]
    sizes = [*map(abs, literals), *(float(np.abs(it).max()) for it in constants)]
    held = all(not it or _HALF.smallest_normal <= it <= _HALF.max for it in sizes)
    later = problem.chain[1:]
    divisors = [it.operands[1] for it in later if it.function == "divide"]
    gentle = all(it.function in _GENTLE for it in later)
    by_results = any(isinstance(it, int) and it >= len(problem.reads) for it in divisors)
    return held and gentle and not by_results and not problem.integer


@dataclass(frozen=True)
class _Weights:
    """Is known by its key, and lets go of the arrays once they are judged."""

    key: object
    held: list[Constants] = field(compare=False)


@lru_cache(maxsize=4096)
def _bears_half(weights: _Weights, is_inner: bool, is_short: bool) -> bool:
    constants = weights.held.pop()
    if not (is_inner or is_short):
        return False
    weight = constants.load()[0]
    if is_inner and half_sums.rounds_evenly(weight):
        return True
    if not is_short:
        return False
    one_run = half_sums.Order(weight[0].size, weight[0].size)
    (error,) = half_sums.worst_errors(half_sums.in_term_order(weight), [one_run])
    return bool(error <= TOLERANCES["fp16"].share_of_scale)
