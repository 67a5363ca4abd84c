"""Pooling, resizing, copies and simple arithmetic on tensors of halves."""

from typing import Generic

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import AnyAlgorithm, P, Recipe
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import LANES
from convserve.engine.cpu.ops import spatial
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.ops.loops import pieces, walk
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import OUTPUT, Launch, read, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.tensors import Form

_HALVES = Form(dtype="float16")
# Those of native/ops/fp16/elementwise.cpp. Each rounds as its float form and a store would.
_PAIRINGS = ("add", "subtract", "multiply", "divide", "min", "max", "prelu")


class _OnHalves(Op[P], Generic[P]):
    requires = frozenset({"fp16"})
    dtypes = ("float16",)
    takes_pitched = True


def _runs_along(loops: strided.Loops) -> bool:
    return all(it.strides[-1] == 1 for it in (loops.dst, *loops.sources))


def _launch(
    device: Target, loops: strided.Loops, reads: list[int], pairing: str, activation: Activation
) -> Launch:
    columns = min(loops.lengths[-1], TASK_VALUES)
    cut, tasks = pieces(loops.lengths, TASK_VALUES // columns, columns)
    fields = {
        "loops": cut,
        "dst": walk(OUTPUT, _HALVES, loops.dst),
        "operands": [walk(read(at), _HALVES, loops.sources[i]) for i, at in enumerate(reads)],
        "pairing": pairing,
        "activation": arguments.activation(activation),
        "function": shared.function_name(activation),
    }
    return device.library.launch("elementwise_fp16", fields, tasks, loops.steps)


class HalfCopy(_OnHalves[problems.StridedCopy]):
    name = "copy_fp16"
    solves = problems.StridedCopy

    def usable(self, problem: problems.StridedCopy, device: Target) -> bool:
        return problem.fill is None and all(_runs_along(it.loops) for it in strided.copies(problem))

    def _cycles(self, problem: problems.StridedCopy, device: Target) -> float:
        return problem.operations / LANES * device.costs.half_step

    def plan(self, problem: problems.StridedCopy, variant: None, device: Target) -> Recipe:
        copies = enumerate(strided.copies(problem))
        launches = [_launch(device, it.loops, [at], "first", IDENTITY) for at, it in copies]
        return recipe(device.threads, launches)


def _steps(problem: problems.Elementwise) -> tuple[list[int], str, Activation] | None:
    """If it is a pairing of two inputs, an activation, or one after the other."""
    chain, count = list(problem.chain), len(problem.reads)
    reads, pairing, activation = [0], "first", IDENTITY
    if chain[0].function in _PAIRINGS:
        pairing, operands, *_ = chain.pop(0)
        reads = [it for it in operands if isinstance(it, int)]
    if chain and chain[0].operands == (0 if pairing == "first" else count,):
        function, _, *parameters = chain.pop(0)
        activation = Activation(function, *parameters)
    is_whole = not chain and len(reads) == 1 + (pairing != "first")
    is_exact = activation == IDENTITY
    allowed = is_exact or (problem.in_half and shared.fits_half(activation))
    return (reads, pairing, activation) if is_whole and allowed else None


class HalfElementwise(_OnHalves[problems.Elementwise]):
    name = "elementwise_fp16"
    solves = problems.Elementwise

    def usable(self, problem: problems.Elementwise, device: Target) -> bool:
        return _steps(problem) is not None and _runs_along(strided.elementwise(problem))

    def _cycles(self, problem: problems.Elementwise, device: Target) -> float:
        *_, activation = _steps(problem) or (IDENTITY,)
        values = strided.elementwise(problem).steps
        pairing = values / LANES * device.costs.half_step
        return pairing + shared.function_cycles(device, activation, values)

    def plan(self, problem: problems.Elementwise, variant: None, device: Target) -> Recipe:
        steps, loops = _steps(problem), strided.elementwise(problem)
        assert steps
        loops = loops._replace(sources=tuple(loops.sources[at] for at in steps[0]))
        return recipe(device.threads, [_launch(device, loops, *steps)])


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
