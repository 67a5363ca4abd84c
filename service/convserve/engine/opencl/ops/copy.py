"""Concatenation, slicing, transposing and padding."""

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op, quad_launch, stored_channels
from convserve.engine.opencl.ops.chain import strided_launch
from convserve.engine.opencl.runtime.launch import OUTPUT, Arguments, Launch, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES


def _channel_runs(problem: problems.StridedCopy) -> list[tuple[int, int, int]] | None:
    """If each piece is a run of channels that starts at a multiple of four on both sides."""
    runs = [run for piece in problem.pieces if (run := piece.channels)]
    whole = problem.fill is None and len(runs) == len(problem.pieces)
    tiled = sum(count for *_, count in runs) == problem.output_shape[1] if whole else False
    return (
        runs if tiled and all(source % 4 == target % 4 == 0 for source, target, _ in runs) else None
    )


def _channel_copy(
    problem: problems.StridedCopy, position: int, run: tuple[int, int, int]
) -> Launch:
    """The copy of the last channels also zeroes the output's spare lanes."""
    (images, channels, height, width), (source, target, count) = problem.output_shape, run
    shape, form, _ = problem.reads[position]
    if target + count == channels:
        count = stored_channels(problem) - target
    sides: Arguments = read(position), shape[1], source, OUTPUT, channels, target
    options = {"SRC_LAYOUT": form.layout.upper(), "SRC_TYPE": form.dtype.upper()}
    return quad_launch(
        "channel_copy", problem, (*sides, images, count, height * width), options, count
    )


def _strided_copy(problem: problems.StridedCopy, copy: strided.Copy) -> Launch:
    position, loops, fill = copy
    inputs = [] if position is None else [(read(position), problem.reads[position].form)]
    chain = [] if inputs else [Instruction("identity", (Literal(fill),))]
    return strided_launch(loops, inputs, problem.dst, chain, problem.dst.dtype in EXACT_DTYPES)


class StridedCopy(Op[problems.StridedCopy]):
    name = "copy"
    solves = problems.StridedCopy
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True

    def usable(self, problem: problems.StridedCopy, device: Target) -> bool:
        return strided.is_strided(problem) or _channel_runs(problem) is not None

    def plan(self, problem: problems.StridedCopy, variant: None, device: Target) -> Recipe:
        if strided.is_strided(problem):
            return Recipe(tuple(_strided_copy(problem, it) for it in strided.copies(problem)))
        runs = enumerate(_channel_runs(problem) or ())
        return Recipe(tuple(_channel_copy(problem, *it) for it in runs))
