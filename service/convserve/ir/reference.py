"""Problems and graphs solved in float64 NumPy, to check the kernels against."""

from collections.abc import Mapping, Sequence

import numpy as np

from convserve.checks import Array
from convserve.errors import Unimplemented
from convserve.ir.constants import Constants
from convserve.ir.graph import Task, Value
from convserve.ir.problems import Problem
from convserve.ir.tensors import stored_as


def solve(problem: Problem, reads: Sequence[Array], constants: Sequence[Array] = ()) -> Array:
    """`reads` and the result are NCHW whatever the problem's forms. Real results are float64."""
    coded = any(tensor.quantisation for tensor in (*problem.reads, problem.writes))
    if coded and not problem.takes_codes:
        raise Unimplemented(f"{type(problem).__name__} has no meaning for quantised tensors.")
    pairs = zip(reads, problem.reads, strict=True)
    values = [np.asarray(it, np.float64 if of.is_real else of.form.dtype, "C") for it, of in pairs]
    with np.errstate(all="ignore"):
        result = problem.reference(values, constants)
        if problem.writes.quantisation:
            return stored_as(result, problem.dst.dtype)
        return np.asarray(result, np.float64 if problem.writes.is_real else problem.dst.dtype)


def solve_all(
    tasks: Sequence[Task], given: Mapping[Value, Array], constants: Mapping[Value, Constants]
) -> dict[Value, Array]:
    """Every value, from those that the call gives."""
    values = {name: it.load()[0] for name, it in constants.items()} | dict(given)
    for task in tasks:
        weights = task.constants.load() if task.constants else ()
        values[task.writes] = solve(task.problem, [values[it] for it in task.reads], weights)
    return values
