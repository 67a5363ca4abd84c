"""Pooling, resizing, copies and arithmetic on tensors of halves."""

from collections.abc import Sequence
from typing import Generic

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import AnyAlgorithm, P, Recipe
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import LANES
from convserve.engine.cpu.ops import spatial
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.ops.elementwise import chain_inputs
from convserve.engine.cpu.ops.loops import PIECE_VALUES, chain, pieces, walk
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import OUTPUT, Launch, read, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems.elementwise import COPY, Instruction, Literal
from convserve.ir.tensors import Form

_HALVES = Form(dtype="float16")
_PIECE_VALUES = 4 * PIECE_VALUES
# Those of native/ops/fp16/elementwise.cpp.
_PAIRINGS = ("add", "subtract", "multiply", "divide", "min", "max", "prelu")


class _OnHalves(Op[P], Generic[P]):
    requires = frozenset({"fp16"})
    dtypes = ("float16",)
    takes_pitched = True


def _runs_along(loops: strided.Loops) -> bool:
    return all(it.strides[-1] == 1 for it in (loops.dst, *loops.sources))


def _activation(step: Instruction) -> Activation:
    return IDENTITY if step.function in _PAIRINGS else Activation(step.function, *step[2:])


def _launch(
    device: Target, loops: strided.Loops, inputs: Sequence[Fields], steps: Sequence[Instruction]
) -> Launch:
    columns = min(loops.lengths[-1], _PIECE_VALUES)
    cut, tasks = pieces(loops.lengths, _PIECE_VALUES // columns, columns)
    fields = {
        "loops": cut,
        "dst": walk(OUTPUT, _HALVES, loops.dst),
        "chain": chain(inputs, steps),
        "steps": [
            {
                "pairing": it.function if it.function in _PAIRINGS else "first",
                "activation": arguments.activation(_activation(it)),
                "function": shared.function_name(_activation(it)),
            }
            for it in steps
        ],
    }
    return device.library.launch("elementwise_fp16", fields, tasks, loops.steps * len(steps))


class HalfCopy(_OnHalves[problems.StridedCopy]):
    name = "copy_fp16"
    solves = problems.StridedCopy

    def usable(self, problem: problems.StridedCopy, device: Target) -> bool:
        return problem.fill is None and all(_runs_along(it.loops) for it in strided.copies(problem))

    def _cycles(self, problem: problems.StridedCopy, device: Target) -> float:
        return problem.operations / LANES * device.costs.half_step

    def plan(self, problem: problems.StridedCopy, variant: None, device: Target) -> Recipe:
        launches = [
            _launch(device, it.loops, [walk(read(at), _HALVES, it.loops.sources[0])], [COPY])
            for at, it in enumerate(strided.copies(problem))
        ]
        return recipe(device.threads, launches)


def _rounds_as_floats_would(problem: problems.Elementwise) -> bool:
    """One pairing of halves gives the bits of its float form and a store."""
    (function, operands, *_), *rest = problem.chain
    given = all(it.form.dtype == "float16" for it in problem.reads)
    plain = not rest and not any(isinstance(it, Literal) for it in operands)
    return given and plain and function in (*_PAIRINGS, "identity")


class HalfElementwise(Op[problems.Elementwise]):
    """It also takes floats that are repeated, such as a scale for each channel."""

    name = "elementwise_fp16"
    solves = problems.Elementwise
    requires = frozenset({"fp16"})
    dtypes = ("float16", "float32")
    takes_pitched = True

    def usable(self, problem: problems.Elementwise, device: Target) -> bool:
        whole = [it for it in problem.reads if it.shape == problem.output_shape]
        halves = all(it.form.dtype == "float16" for it in (*whole, problem.writes))
        known = all(
            it.function in _PAIRINGS
            or (len(it.operands) == 1 and shared.fits_half(_activation(it)))
            for it in problem.chain
        )
        allowed = _rounds_as_floats_would(problem) or (problem.in_half and known)
        return halves and allowed and strided.elementwise(problem).dst.strides[-1] == 1

    def _cycles(self, problem: problems.Elementwise, device: Target) -> float:
        loops, costs = strided.elementwise(problem), device.costs
        cycles = sum(
            loops.steps / LANES * costs.half_step
            + shared.function_cycles(device, _activation(it), loops.steps)
            for it in problem.chain
        )
        for tensor, path in zip(problem.reads, loops.sources, strict=True):
            if tensor.form.dtype != "float16" or path.strides[-1] != 1:
                values = loops.steps if path.strides[-2] else loops.steps / loops.lengths[-2]
                cycles += values * (costs.op_gathered_value if path.strides[-1] > 1 else 1)
        return cycles

    def plan(self, problem: problems.Elementwise, variant: None, device: Target) -> Recipe:
        loops = strided.elementwise(problem)
        return recipe(
            device.threads, [_launch(device, loops, chain_inputs(problem, loops), problem.chain)]
        )


class HalfPool(_OnHalves[problems.Pool], spatial.Pool):
    """An average is summed in floats."""

    name = "pool_fp16"

    def usable(self, problem: problems.Pool, device: Target) -> bool:
        return problem.kind != "min" and super().usable(problem, device)

    def _cycles(self, problem: problems.Pool, device: Target) -> float:
        return problem.operations / (LANES if problem.kind == "max" else device.lanes)

    def _recipe(
        self, device: Target, problem: problems.Pool, kernel: str, arguments: Fields, tasks: int
    ) -> Recipe:
        return super()._recipe(device, problem, f"{kernel}_fp16", arguments, tasks)


class HalfResize(_OnHalves[problems.Resize], spatial.Resize):
    name = "resize_fp16"

    def usable(self, problem: problems.Resize, device: Target) -> bool:
        exact_enough = problem.taps == (1, 1) or (problem.taps == (2, 2) and problem.in_half)
        return exact_enough and problem.src.layout == problem.dst.layout == "nhwc"

    def _cycles(self, problem: problems.Resize, device: Target) -> float:
        return super()._cycles(problem, device) / 2

    def _recipe(
        self, device: Target, problem: problems.Resize, kernel: str, arguments: Fields, tasks: int
    ) -> Recipe:
        return super()._recipe(device, problem, "resize_fp16", arguments, tasks)


ALGORITHMS: tuple[AnyAlgorithm, ...] = HalfCopy(), HalfElementwise(), HalfPool(), HalfResize()
