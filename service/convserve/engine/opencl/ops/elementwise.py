"""Conversions, and chains of elementwise functions."""

from collections.abc import Sequence

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op, quad_launch
from convserve.engine.opencl.ops.chain import chain_options, strided_launch
from convserve.engine.opencl.runtime.launch import OUTPUT, Argument, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems import Problem
from convserve.ir.problems.elementwise import Instruction
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES


def _is_real(problem: Problem) -> bool:
    return all(tensor.form.dtype in REAL_DTYPES for tensor in (*problem.reads, problem.writes))


def _recipe(problem: Problem, chain: Sequence[Instruction], integer: bool) -> Recipe:
    reorders = any(it.form.layout != problem.dst.layout for it in problem.reads)
    if strided.is_strided(problem) and not (reorders and _is_real(problem)):
        slots = [(read(at), tensor.form) for at, tensor in enumerate(problem.reads)]
        loops = strided.elementwise(problem)
        return Recipe((strided_launch(loops, slots, problem.dst, chain, integer),))
    inputs = [(tensor.form, tensor.shape != problem.output_shape) for tensor in problem.reads]
    options, numbers = chain_options(inputs, chain, False, 4)
    arguments: list[Argument] = [OUTPUT, *problem.output_shape]
    for at, tensor in enumerate(problem.reads):
        arguments += read(at), *tensor.shape
    return Recipe((quad_launch("blocked", problem, (*arguments, *numbers), options),))


class Convert(Op[problems.Convert]):
    name = "convert"
    solves = problems.Convert
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True

    def usable(self, problem: problems.Convert, device: Target) -> bool:
        return _is_real(problem) or strided.is_strided(problem)

    def plan(self, problem: problems.Convert, variant: None, device: Target) -> Recipe:
        return _recipe(problem, (), not _is_real(problem))


class Elementwise(Op[problems.Elementwise]):
    name = "elementwise"
    solves = problems.Elementwise
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True

    def usable(self, problem: problems.Elementwise, device: Target) -> bool:
        return _is_real(problem) or strided.is_strided(problem)

    def plan(self, problem: problems.Elementwise, variant: None, device: Target) -> Recipe:
        return _recipe(problem, problem.chain, problem.integer)
