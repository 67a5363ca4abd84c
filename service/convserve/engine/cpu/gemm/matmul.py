"""Products of computed matrices, and attention."""

from collections.abc import Sequence
from typing import TypeVar

from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.gemm.tile import DEPTH_BLOCK, Tile, product_cycles
from convserve.engine.cpu.runtime.launch import OUTPUT, Buffer, read, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems.matmul import Matrices, Products
from convserve.ir.tensors import PLAIN, Form, ceil_div

P = TypeVar("P", bound=Products)

_MOST_ROWS, _MOST_COLUMNS = 192, 256  # of a task, whose sums then stay in L2


def _matrices(buffer: Buffer | None, form: Form, place: Matrices) -> Fields:
    loops = place.batch[::-1]
    return {
        "data": buffer,
        "dtype": form.dtype,
        "first": place.first,
        "row": place.row,
        "column": place.column,
        "loops": len(loops),
        "lengths": [length for length, _ in loops],
        "strides": [stride for _, stride in loops],
    }


def _operands(problem: Products) -> list[Fields]:
    buffers = *map(read, range(len(problem.reads))), OUTPUT
    forms = (tensor.form for tensor in (*problem.reads, problem.writes))
    return list(map(_matrices, buffers, forms, problem.operands or ()))


def _row_blocks(problem: Products, device: Target, others: int, most: int) -> int:
    """Enough that every thread has as many tasks, with `others` tasks for each block."""
    rows = problem.sizes[0]
    blocks = ceil_div(rows, most)
    if others < 4 * device.threads:
        while (blocks * others) % device.threads and rows // blocks > 4 * Tile.of(device).rows:
            blocks += 1
    return blocks


def _copy_cycles(device: Target, place: Matrices, values: int) -> float:
    costs = device.costs
    if 1 not in (place.row, place.column):
        return values * costs.op_gathered_value
    return (
        values / device.lanes * (costs.staged_copy if place.column == 1 else costs.staged_transpose)
    )


class ProductAlgorithm(Algorithm[P, None, Target]):
    takes_pitched = True

    def usable(self, problem: P, device: Target) -> bool:
        operands = problem.operands
        return operands is not None and operands[-1].column == 1

    def variants(self, problem: P, device: Target) -> Sequence[None]:
        return (None,)

    def _product_cycles(self, device: Target, rows: int, columns: int, depth: int) -> float:
        return product_cycles(device, rows, columns, depth)


class MatMul(ProductAlgorithm[problems.MatMul]):
    name = "matmul"
    solves = problems.MatMul

    def _split(self, problem: problems.MatMul, device: Target) -> tuple[int, int]:
        """Blocks of rows and chunks of panels, none of them empty."""
        rows, _, columns = problem.sizes
        chunks = ceil_div(columns, _MOST_COLUMNS)
        blocks = _row_blocks(problem, device, problem.batch * chunks, _MOST_ROWS)
        return ceil_div(rows, ceil_div(rows, blocks)), chunks

    def cost(self, problem: problems.MatMul, variant: None, device: Target) -> float:
        (rows, depth, columns), (blocks, chunks) = problem.sizes, self._split(problem, device)
        a, b, c = problem.operands or []
        cycles = self._product_cycles(device, rows, columns, depth)
        cycles += _copy_cycles(device, c, rows * columns)
        cycles += blocks * _copy_cycles(device, b, depth * columns)
        cycles += chunks * (a.column != 1) * _copy_cycles(device, a, rows * depth)
        return timing.seconds(device, cycles * problem.batch, problem.batch * blocks * chunks)

    def _kernel(self, problem: problems.MatMul) -> tuple[str, Fields]:
        """With its arguments besides the matrices."""
        return self.name, {"deepest_block": DEPTH_BLOCK, "scale": problem.scale}

    def plan(self, problem: problems.MatMul, variant: None, device: Target) -> Recipe:
        (blocks, chunks), (kernel, more) = self._split(problem, device), self._kernel(problem)
        products = {
            **dict(zip("abc", _operands(problem), strict=True)),
            **dict(zip(("rows", "depth", "columns"), problem.sizes, strict=True)),
            "blocks": blocks,
            "chunks": chunks,
        }
        arguments, tasks = {"products": products, **more}, problem.batch * blocks * chunks
        launch = device.library.launch(kernel, arguments, tasks, problem.operations, "gemm")
        return recipe(device.threads, [launch])


class Attention(ProductAlgorithm[problems.Attention]):
    name = "attention"
    solves = problems.Attention

    def _blocks(self, problem: problems.Attention, device: Target) -> int:
        return _row_blocks(problem, device, problem.batch, 4 * _MOST_ROWS)

    def cost(self, problem: problems.Attention, variant: None, device: Target) -> float:
        (rows, depth, keys), columns = problem.sizes, problem.output_shape[-1]
        blocks = self._blocks(problem, device)
        cycles = self._product_cycles(device, rows, keys, depth)
        cycles += self._product_cycles(device, rows, columns, keys)
        cycles += (
            rows * keys / device.lanes * FUNCTIONS["sigmoid"].cost * device.costs.function_step
        )
        sizes = rows * depth, blocks * depth * keys, blocks * keys * columns, rows * keys
        places = (problem.operands or [])[:-1]
        cycles += sum(_copy_cycles(device, *it) for it in zip(places, sizes, strict=False))
        return timing.seconds(device, cycles * problem.batch, problem.batch * blocks)

    def plan(self, problem: problems.Attention, variant: None, device: Target) -> Recipe:
        queries, keys, values, *bias, dst = _operands(problem)
        blocks = self._blocks(problem, device)
        arguments = {
            "queries": queries,
            "keys": keys,
            "values": values,
            "bias": bias[0] if bias else _matrices(None, PLAIN, Matrices(0, (), 0, 0)),
            "dst": dst,
            **dict(zip(("rows", "depth", "key_count"), problem.sizes, strict=True)),
            "columns": problem.output_shape[-1],
            "blocks": blocks,
            "deepest_block": DEPTH_BLOCK,
            "scale": problem.scale,
        }
        tasks = problem.batch * blocks
        launch = device.library.launch(self.name, arguments, tasks, problem.operations, "gemm")
        return recipe(device.threads, [launch])
