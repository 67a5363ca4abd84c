"""A chain of elementwise functions, in one pass over memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Shape
from convserve.ir.functions import FUNCTIONS, Activation, evaluate
from convserve.ir.problems.base import Problem

MOST_INPUTS, MOST_INSTRUCTIONS = 6, 12  # in one chain


class Literal(NamedTuple):
    value: float


class Instruction(NamedTuple):
    function: str
    # A register or a number. The inputs are the first registers, and each result is the next.
    operands: tuple[int | Literal, ...]
    alpha: float = 0.0
    beta: float = 0.0


COPY = Instruction("identity", (0,))


@dataclass(frozen=True, kw_only=True)
class Chained(Problem):
    """A problem that runs a chain on its inputs. They have one rank, and axes of 1 broadcast."""

    chain: tuple[Instruction, ...] = (COPY,)
    integer: bool = False  # computes in int64, where the others compute in float32

    mixes_forms = True
    takes_codes = True

    @property
    def chain_shape(self) -> Shape:
        axes = zip(*(tensor.shape for tensor in self.reads), strict=True)
        return tuple(next((n for n in lengths if n != 1), 1) for lengths in axes)

    @property
    def operations(self) -> int:
        return math.prod(self.chain_shape) * len(self.chain)

    @property
    def chain_cost(self) -> float:
        return sum(FUNCTIONS[it.function].cost for it in self.chain)

    def run_chain(self, reads: Sequence[Array]) -> Array:
        dtype = np.int64 if self.integer else np.float64
        registers = [it.astype(dtype, copy=False) for it in reads]
        for function, operands, alpha, beta in self.chain:
            values = (
                np.asarray(it.value, dtype) if isinstance(it, Literal) else registers[it]
                for it in operands
            )
            result = evaluate(function, *values, alpha=alpha, beta=beta)
            registers.append(result.astype(dtype, copy=False))
        return np.broadcast_to(registers[-1], self.chain_shape)


@dataclass(frozen=True, kw_only=True)
class Elementwise(Chained):
    """Writes the chain's last result. An int32 or int64 output takes only whole numbers."""

    @property
    def step_tolerance(self) -> int:
        return 1  # float32 may round a value to the other side of a tie

    @property
    def activation(self) -> Activation | None:
        """If it is one function of one real tensor."""
        (function, operands, *parameters), *rest = self.chain
        real = self.reads[0].is_real and self.writes.is_real
        return Activation(function, *parameters) if real and operands == (0,) and not rest else None

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return self.run_chain(reads)
