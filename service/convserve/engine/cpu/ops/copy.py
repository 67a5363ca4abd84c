"""Conversions and rearrangements."""

from typing import TypeVar

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.ops.loops import chain, elementwise_launch, pieces, walk
from convserve.engine.cpu.runtime.launch import OUTPUT, Launch, read, recipe
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES

C = TypeVar("C", problems.Convert, problems.StridedCopy)

_TILE = 64  # of a transpose: both sides' cache lines stay in L1


def _transposes(copy: strided.Copy) -> bool:
    loops = copy.loops
    return any(1 in it.strides[:-1] and it.strides[-1] != 1 for it in loops.sources)


def _launch(device: Target, problem: problems.Problem, copy: strided.Copy) -> Launch:
    (position, loops, fill), dst = copy, problem.dst
    exact = dst.dtype in EXACT_DTYPES
    if position is None:
        filling = chain([], [Instruction("identity", (Literal(fill),))])
        return elementwise_launch(device, loops, dst, filling, exact)
    src = problem.reads[position].form
    if exact or not _transposes(copy) or loops.dst.strides[-1] != 1:
        source = walk(read(position), src, *loops.sources)
        return elementwise_launch(device, loops, dst, chain([source], []), exact)
    loops = loops.swapped(loops.sources[0].strides.index(1), -2)
    cut, tasks = pieces(loops.lengths, _TILE, _TILE)
    fields = {
        "loops": cut,
        "dst": walk(OUTPUT, dst, loops.dst),
        "src": walk(read(position), src, *loops.sources),
    }
    own = {"float32": "floats", "uint8": "bytes"} if src.dtype == dst.dtype else {}
    return device.library.launch(
        f"transpose_{own.get(src.dtype, 'items')}", fields, tasks, loops.steps
    )


class _Copying(Op[C]):
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True
    takes_pitched = True

    def _cycles(self, problem: C, device: Target) -> float:
        copies = (it for it in strided.copies(problem) if _transposes(it))
        # A transpose takes as long for a few channels as for a whole vector of them.
        transposed = sum(
            it.loops.steps * max(1, device.lanes / it.loops.lengths[-1]) for it in copies
        )
        if problem.writes.quantisation:  # codes pass through floats
            transposed *= 3
        return problem.operations / device.lanes + transposed * device.costs.op_transposed_value

    def plan(self, problem: C, variant: None, device: Target) -> Recipe:
        return recipe(
            device.threads, [_launch(device, problem, it) for it in strided.copies(problem)]
        )


class Convert(_Copying[problems.Convert]):
    name = "convert"
    solves = problems.Convert


class StridedCopy(_Copying[problems.StridedCopy]):
    name = "copy"
    solves = problems.StridedCopy
