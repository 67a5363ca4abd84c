"""Concatenation, slicing, transposing and padding."""

from collections.abc import Sequence
from itertools import accumulate

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op, quad_launch, stored_channels
from convserve.engine.opencl.runtime.launch import OUTPUT, Argument, Arguments, Launch, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems import Problem


def strided_launch(
    function: str, problem: Problem, loops: strided.Loops, arguments: Sequence[Argument]
) -> Launch:
    return Launch(
        file="ops/strided",
        function=function,
        options={"SRC_TYPE": problem.src.dtype.upper(), "DST_TYPE": problem.dst.dtype.upper()},
        arguments=(*loops.lengths, *arguments),
        grid=(loops.steps,),
        stage="compute",
        operations=loops.steps,
    )


def _strided_copies(problem: Problem) -> Recipe:
    launches = []
    for position, loops, fill in strided.copies(problem):
        source, (walk,) = None if position is None else read(position), loops.sources
        to: Arguments = OUTPUT, loops.dst.first, *loops.dst.strides
        arguments: Arguments = *to, source, walk.first, *walk.strides, fill
        launches.append(strided_launch("strided_copy", problem, loops, arguments))
    return Recipe(tuple(launches))


def _channel_copy(problem: Problem, position: int, src_first: int, dst_first: int) -> Launch:
    """The last input's copy also zeroes the output's spare lanes."""
    images, channels, height, width = problem.output_shape
    given = problem.inputs[position][1]
    count = stored_channels(problem) - dst_first if position == len(problem.inputs) - 1 else given
    sides: Arguments = read(position), given, src_first, OUTPUT, channels, dst_first
    return quad_launch("channel_copy", problem, (*sides, images, count, height * width), count)


class Concat(Op[problems.Concat]):
    name = "concat"
    solves = problems.Concat

    def usable(self, problem: problems.Concat, device: Target) -> bool:
        in_quads = problem.axis == 1 and all(shape[1] % 4 == 0 for shape in problem.inputs[:-1])
        return strided.is_strided(problem) or in_quads

    def plan(self, problem: problems.Concat, variant: None, device: Target) -> Recipe:
        if strided.is_strided(problem):
            return _strided_copies(problem)
        firsts = accumulate((shape[1] for shape in problem.inputs[:-1]), initial=0)
        return Recipe(tuple(_channel_copy(problem, i, 0, first) for i, first in enumerate(firsts)))


class Gather(Op[problems.Gather]):
    name = "gather"
    solves = problems.Gather

    def usable(self, problem: problems.Gather, device: Target) -> bool:
        return strided.is_strided(problem) or _slices_quads(problem)

    def plan(self, problem: problems.Gather, variant: None, device: Target) -> Recipe:
        if strided.is_strided(problem):
            return _strided_copies(problem)
        return Recipe((_channel_copy(problem, 0, problem.starts[1], 0),))


def _slices_quads(problem: problems.Gather) -> bool:
    """Whether it only takes a run of channels, from a multiple of four."""
    (images, given, *size), first = problem.input_shape, problem.starts[1]
    channels = problem.output_shape[1]
    return (
        (problem.order, problem.steps) == ((0, 1, 2, 3), (1, 1, 1, 1))
        and (problem.starts, problem.output_shape) == ((0, first, 0, 0), (images, channels, *size))
        and first % 4 == 0
        and 0 <= first <= given - channels
    )
