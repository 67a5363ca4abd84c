"""Products of computed matrices, and attention."""

from typing import TypeVar

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.ops.chain import Options, loop_options
from convserve.engine.opencl.ops.team import GROUP
from convserve.engine.opencl.runtime.launch import OUTPUT, Argument, Launch, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems.matmul import Products
from convserve.ir.tensors import ceil_div

P = TypeVar("P", bound=Products)


def operands(problem: Products, *names: str) -> tuple[Options, list[Argument]]:
    """As kernels/ops/matrices.cl takes them. `names` are those of the operands' types."""
    places, tensors = problem.operands or [], (*problem.reads, problem.writes)
    loops = max(1, *(len(it.batch) for it in places))
    arguments: list[Argument] = []
    for slot, place in zip((*map(read, range(len(problem.reads))), OUTPUT), places, strict=True):
        lengths, strides = zip(*[(1, 0)] * (loops - len(place.batch)), *place.batch, strict=True)
        arguments += slot, place.first, place.row, place.column, *lengths, *strides
    types = {f"{name}_TYPE": it.form.dtype.upper() for name, it in zip(names, tensors, strict=True)}
    return {**loop_options(loops), **types}, arguments


class _Products(Op[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return problem.operands is not None

    def cost(self, problem: P, variant: None, device: Target) -> float:
        scattered = sum(1 not in (it.row, it.column) for it in problem.operands or ())
        return device.seconds(problem.operations * (4 + 4 * scattered), problem.moved_bytes)


class MatMul(_Products[problems.MatMul]):
    name = "matmul"
    solves = problems.MatMul

    def _scaling(self, problem: problems.MatMul) -> tuple[Options, Argument]:
        return {"CODED": 0}, float(problem.scale)

    def plan(self, problem: problems.MatMul, variant: None, device: Target) -> Recipe:
        options, arguments = operands(problem, "A", "B", "C")
        more, scaling = self._scaling(problem)
        rows, _, columns = problem.sizes
        across = min(16, 1 << (ceil_div(columns, 4) - 1).bit_length())
        launch = Launch(
            file="ops/matmul",
            options={**options, **more},
            arguments=(*arguments, *problem.sizes, problem.batch, scaling),
            grid=(ceil_div(columns, 4), ceil_div(rows, 4), problem.batch),
            local=(across, GROUP // across),
            stage="gemm",
            operations=problem.operations,
        )
        return Recipe((launch,))


class Attention(_Products[problems.Attention]):
    name = "attention"
    solves = problems.Attention

    def cost(self, problem: problems.Attention, variant: None, device: Target) -> float:
        return device.costs.attention_slowdown * super().cost(problem, variant, device)

    def plan(self, problem: problems.Attention, variant: None, device: Target) -> Recipe:
        options, arguments = operands(problem, *"ABCD"[: len(problem.reads)], "DST")
        rows, columns = problem.output_shape[-2:]
        width = min(GROUP, 1 << (columns - 1).bit_length())
        launch = Launch(
            file="ops/attention",
            options={**options, "BIASED": len(problem.reads) == 4},
            arguments=(*arguments, *problem.sizes, columns, width, float(problem.scale)),
            grid=(GROUP * ceil_div(columns, width), ceil_div(rows, 4), problem.batch),
            local=(GROUP,),
            stage="gemm",
            operations=problem.operations,
        )
        return Recipe((launch,))
