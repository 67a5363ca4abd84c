"""Products of computed matrices, and attention, in half arithmetic."""

from convserve.engine.cpu.gemm.matmul import Attention, MatMul, P, ProductAlgorithm
from convserve.engine.cpu.half import shared
from convserve.engine.cpu.half.shared import LANES
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import ceil_div

_RUN, _SPAN = 8, 64  # as in native/gemm/fp16/products.cpp
_DEEPEST = 8192  # a task packs all of its panels' terms


class _InHalf(ProductAlgorithm[P]):
    requires = frozenset({"fp16"})

    def usable(self, problem: P, device: Target) -> bool:
        return problem.in_half and problem.sizes[1] <= _DEEPEST and super().usable(problem, device)

    def _product_cycles(self, device: Target, rows: int, columns: int, depth: int) -> float:
        costs, vectors = device.costs, rows * ceil_div(columns, LANES)
        sums = (
            ceil_div(depth, _RUN) * costs.half_short_run + ceil_div(depth, _SPAN) * costs.half_widen
        )
        narrowing = (rows + columns) * ceil_div(depth, LANES) * costs.half_narrow
        return (
            shared.product_cycles(device, rows, columns, depth, _SPAN) + vectors * sums + narrowing
        )


class HalfMatMul(_InHalf[problems.MatMul], MatMul):
    name = "matmul_fp16"


class HalfAttention(_InHalf[problems.Attention], Attention):
    name = "attention_fp16"
