"""Chains of elementwise functions."""

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.ops.loops import chain, elementwise_launch, walk
from convserve.engine.cpu.runtime.launch import read, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES, round_up


def chain_inputs(problem: problems.Elementwise, loops: strided.Loops) -> list[Fields]:
    sources = enumerate(zip(problem.reads, loops.sources, strict=True))
    return [walk(read(at), tensor.form, path) for at, (tensor, path) in sources]


class Elementwise(Op[problems.Elementwise]):
    name = "elementwise"
    solves = problems.Elementwise
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True
    takes_pitched = True
    works_in_place = True

    def _cycles(self, problem: problems.Elementwise, device: Target) -> float:
        loops, costs = strided.elementwise(problem), device.costs
        vectors = (
            loops.steps
            / loops.lengths[-1]
            * round_up(loops.lengths[-1], device.lanes)
            / device.lanes
        )
        gathered = sum(it.strides[-1] not in (0, 1) for it in loops.sources) * loops.steps
        steps = problem.chain_cost + len(problem.chain)
        return vectors * steps * costs.function_step + gathered * costs.op_gathered_value

    def plan(self, problem: problems.Elementwise, variant: None, device: Target) -> Recipe:
        loops = strided.elementwise(problem)
        steps = chain(chain_inputs(problem, loops), problem.chain)
        return recipe(
            device.threads, [elementwise_launch(device, loops, problem.dst, steps, problem.integer)]
        )
