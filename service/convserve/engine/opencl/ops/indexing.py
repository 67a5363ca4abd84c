"""Gathers, scatters and top-k."""

import itertools
import math

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.ops.chain import Options, strided_launch
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Arguments, Launch, Slot, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems import Problem
from convserve.ir.problems.indexing import Indexed
from convserve.ir.tensors import EXACT_DTYPES

_C_TYPES = {"float32": "float", "int32": "int", "int64": "long", "bool": "uchar"}


def _launch(
    function: str, problem: Problem, arguments: Arguments, items: int, **more: str
) -> Launch:
    index = problem.reads[1].form.dtype if len(problem.reads) > 1 else "int64"
    options: Options = {"ITEM": _C_TYPES[problem.src.dtype], "INDEX": _C_TYPES[index], **more}
    return Launch(
        file="ops/indexing",
        function=function,
        options=options,
        arguments=arguments,
        grid=(items,),
        stage="compute",
        operations=problem.operations,
    )


def _indexed(problem: Indexed, src: Slot) -> Arguments:
    (outer, length, inner), count = problem.input_shape, problem.reads[1].shape[1]
    return src, OUTPUT, read(1), *problem.index_strides, outer, length, count, inner


class _Indexing(Op[P]):
    dtypes = ("float32", *EXACT_DTYPES)


class Take(_Indexing[problems.Take]):
    name = "gather"
    solves = problems.Take

    def plan(self, problem: problems.Take, variant: None, device: Target) -> Recipe:
        return Recipe((_launch("take", problem, _indexed(problem, INPUT), problem.operations),))


class Put(_Indexing[problems.Put]):
    name = "scatter"
    solves = problems.Put

    def plan(self, problem: problems.Put, variant: None, device: Target) -> Recipe:
        form, whole, (outer, _, inner) = (
            problem.dst,
            strided.broadcast(problem.writes),
            problem.input_shape,
        )
        loops = strided.nest(problem.output_shape, whole, whole)
        copy = strided_launch(loops, [(INPUT, form)], form, (), form.dtype in EXACT_DTYPES)
        combine = {"COMBINE": f"F_{problem.kind}"} if problem.kind else {}
        return Recipe(
            (copy, _launch("put", problem, _indexed(problem, read(2)), outer * inner, **combine))
        )


class TopK(_Indexing[problems.TopK]):
    name = "top_k"
    solves = problems.TopK

    def plan(self, problem: problems.TopK, variant: None, device: Target) -> Recipe:
        (outer, length, inner), k = problem.input_shape, problem.output_shape[1]
        order = int(problem.largest), int(problem.prefers_last)
        arguments: Arguments = INPUT, OUTPUT, *problem.input_shape, *order
        if k == 1:
            return Recipe((_launch("best", problem, arguments, outer * inner),))
        # The golden section scatters best, and with no common factor every value is met once.
        leap = next(it for it in itertools.count(int(0.618 * length)) if math.gcd(it, length) == 1)
        return Recipe((_launch("top_k", problem, (*arguments, k, leap), outer * length * inner),))
