"""Reductions."""

import math
from collections.abc import Sequence

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.ops.chain import chain_options, loop_options
from convserve.engine.opencl.ops.team import GROUP, parts_for, team_size
from convserve.engine.opencl.runtime.launch import OUTPUT, Argument, Launch, Slot, read, scratch
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES, Form, Tensor

# For real numbers, and for integers.
_NEUTRAL = {
    "add": ("0", "0"),
    "multiply": ("1", "1"),
    "max": ("-INFINITY", "LONG_MIN"),
    "min": ("INFINITY", "LONG_MAX"),
}


def _launch(problem: problems.Reduce, sources: Sequence[Slot], dst: Slot, parts: int = 1) -> Launch:
    kept, reduced, along_memory = strided.reduction(problem)
    inputs = [(Form(dtype=it.form.dtype), False) for it in problem.reads]
    options, numbers = chain_options(inputs, problem.chain, problem.integer, 1)
    lanes = team_size(kept.steps * parts, reduced.steps // parts, along_memory)
    lengths = *kept.lengths, *reduced.lengths
    arguments: list[Argument] = [*lengths, dst, *kept.dst.strides, *reduced.dst.strides]
    arguments += (
        kept.steps,
        reduced.steps,
        parts,
        kept.steps,
        lanes,
        int(along_memory),
        problem.scale,
    )
    for slot, outer, inner in zip(sources, kept.sources, reduced.sources, strict=True):
        arguments += slot, outer.first, *outer.strides, *inner.strides
    return Launch(
        file="ops/reduce",
        options={
            **options,
            **loop_options(len(lengths)),
            "DST_TYPE": problem.dst.dtype.upper(),
            "COMBINE": f"F_{problem.kind}",
            "NEUTRAL": _NEUTRAL[problem.kind][problem.integer],
        },
        arguments=(*arguments, *numbers),
        grid=(kept.steps * parts * lanes,),
        local=(GROUP,),
        stage="compute",
        operations=problem.operations,
    )


class Reduce(Op[problems.Reduce]):
    name = "reduce"
    solves = problems.Reduce
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True

    def usable(self, problem: problems.Reduce, device: Target) -> bool:
        return strided.is_strided(problem) and problem.dst.dtype in ("float32", *EXACT_DTYPES)

    def plan(self, problem: problems.Reduce, variant: None, device: Target) -> Recipe:
        outputs, sources = (
            math.prod(problem.output_shape),
            list(map(read, range(len(problem.reads)))),
        )
        parts = parts_for(outputs, math.prod(problem.chain_shape) // outputs)
        if parts == 1 or problem.dst.dtype == "bool":
            return Recipe((_launch(problem, sources, OUTPUT),))
        partial, result = (Tensor((n, outputs), Form(dtype=problem.dst.dtype)) for n in (parts, 1))
        join = problems.Reduce(
            reads=(partial,), writes=result, kind=problem.kind, integer=problem.integer
        )
        launches = _launch(problem, sources, scratch(0), parts), _launch(join, [scratch(0)], OUTPUT)
        return Recipe(launches, (partial.nbytes,))
