"""Products of two computed matrices of codes."""

from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend.int8 import pack_coding
from convserve.engine.cpu.gemm import matmul
from convserve.engine.cpu.int8.dots import Dot
from convserve.engine.cpu.runtime.launch import packed
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.problems.quantised import QuantisedMatMul
from convserve.ir.tensors import ceil_div


class MatMul(matmul.MatMul):
    solves = QuantisedMatMul
    dtypes = ("uint8", "float32")
    takes_quantised = True

    def __init__(self, dot: str, feature: str = "") -> None:
        self.name, self._dot = f"int8_matmul_{dot}".removesuffix("_widened"), dot
        self.requires = frozenset({feature} - {""})

    def usable(self, problem: problems.MatMul, device: Target) -> bool:
        typed = problem.writes.quantisation or problem.dst.dtype == "float32"
        return bool(typed) and super().usable(problem, device)

    def _product_cycles(self, device: Target, rows: int, columns: int, depth: int) -> float:
        dot, staging = (
            Dot.of(self._dot, device),
            (rows + columns) * depth * device.costs.int8_gather,
        )
        return staging + dot.cycles(device, rows, ceil_div(columns, dot.panel), depth)

    def pack(
        self, constants: Sequence[Array], problem: problems.MatMul, variant: None, device: Target
    ) -> list[Array]:
        return [pack_coding(constants)]

    def _kernel(self, problem: problems.MatMul) -> tuple[str, Fields]:
        assert isinstance(problem, QuantisedMatMul)
        return f"int8_matmul_{self._dot}", {"coding": packed(0), "mapped": problem.mapped}
