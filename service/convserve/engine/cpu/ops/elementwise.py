"""Conversions, rearrangements, activations and arithmetic: all are strided loops."""

import math
from collections.abc import Sequence

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.backend.strided import Loops, Walk
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.runtime.arguments import DTYPES, Arguments, activation
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Buffer, Launch, read, recipe
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.problems import IDENTITY, Activation, Problem
from convserve.ir.tensors import Form, ceil_div
from convserve.model.ops.elementwise import BINARY_KINDS

_KINDS = (*BINARY_KINDS, "copy", "fill")  # as in native/ops/elementwise.cpp
_TILE = 64  # of a transpose: both sides' cache lines stay in L1


def _walk(buffer: Buffer | None, form: Form, walk: Walk) -> Arguments:
    return buffer, DTYPES.index(form.dtype), walk.first, *walk.strides


def _launch(kernel: str, loops: Loops, inner: Sequence[int], arguments: Arguments) -> Launch:
    """`inner` is a piece's extent on the innermost loops."""
    piece = (1,) * (len(loops.lengths) - len(inner)) + tuple(inner)
    pieces = math.prod(map(ceil_div, loops.lengths, piece))
    per_task = max(1, TASK_VALUES // math.prod(map(min, loops.lengths, piece)))
    return Launch(
        kernel=kernel,
        arguments=(*loops.lengths, *piece, per_task, *arguments),
        tasks=ceil_div(pieces, per_task),
        stage="compute",
        operations=loops.steps,
    )


def _elementwise(
    problem: Problem,
    loops: Loops,
    kind: str,
    sources: Sequence[Buffer | None],
    function: Activation = IDENTITY,
    fill: float = 0.0,
) -> Launch:
    # A kind with one operand never looks at the right one.
    left, right = (_walk(sources[i], problem.src, loops.sources[i]) for i in (0, -1))
    ending = _KINDS.index(kind), *activation(function), float(fill)
    arguments = *_walk(OUTPUT, problem.dst, loops.dst), *left, *right, *ending
    return _launch("elementwise", loops, [TASK_VALUES], arguments)


def _copy(problem: Problem, copy: strided.Copy) -> Launch:
    position, loops, fill = copy
    if position is None:
        return _elementwise(problem, loops, "fill", [None], fill=fill)
    steps = loops.sources[0].strides
    if steps[-1] == 1 or 1 not in steps or loops.dst.strides[-1] != 1:
        return _elementwise(problem, loops, "copy", [read(position)])
    loops = loops.swapped(steps.index(1), -2)
    kernel = "floats" if problem.src.dtype == problem.dst.dtype == "float32" else "items"
    dst, src = (
        _walk(OUTPUT, problem.dst, loops.dst),
        _walk(read(position), problem.src, *loops.sources),
    )
    return _launch(f"transpose_{kernel}", loops, [_TILE, _TILE], (*dst, *src))


class _Rearrangement(Op[P]):
    def _reordering_cycles(self, problem: Problem) -> float:
        return 0.5 * problem.operations

    def plan(self, problem: P, variant: None, device: Target) -> Recipe:
        return recipe(device.threads, [_copy(problem, copy) for copy in strided.copies(problem)])


class Convert(_Rearrangement[problems.Convert]):
    name = "convert"
    solves = problems.Convert


class Concat(_Rearrangement[problems.Concat]):
    name = "concat"
    solves = problems.Concat


class Gather(_Rearrangement[problems.Gather]):
    name = "gather"
    solves = problems.Gather


class Activate(Op[problems.Activate]):
    name = "activation"
    solves = problems.Activate

    def plan(self, problem: problems.Activate, variant: None, device: Target) -> Recipe:
        loops = strided.elementwise(problem)
        launch = _elementwise(problem, loops, "copy", [INPUT], problem.activation)
        return recipe(device.threads, [launch])


class Binary(Op[problems.Binary]):
    name = "binary"
    solves = problems.Binary

    def plan(self, problem: problems.Binary, variant: None, device: Target) -> Recipe:
        loops = strided.elementwise(problem)
        launch = _elementwise(problem, loops, problem.kind, [INPUT, read(1)], problem.activation)
        return recipe(device.threads, [launch])
