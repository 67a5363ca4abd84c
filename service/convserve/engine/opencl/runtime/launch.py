"""A kernel launch as data, and the options and arguments that kernels/common expects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from convserve.ir.functions import Activation
from convserve.ir.problems import Convolve, Problem


class Slot(NamedTuple):
    """One of a step's buffers."""

    kind: Literal["read", "write", "packed", "scratch"]
    position: int = 0


def read(position: int) -> Slot:
    """In the order of `Problem.reads`."""
    return Slot("read", position)


def packed(position: int) -> Slot:
    """In the order that `Algorithm.pack` returns."""
    return Slot("packed", position)


def scratch(position: int) -> Slot:
    """In the order of `Recipe.workspace`."""
    return Slot("scratch", position)


INPUT = read(0)
OUTPUT = Slot("write")
WEIGHT = packed(0)
BIAS = packed(1)

# A buffer, a null pointer, a 32-bit int or a 32-bit float.
Argument = Slot | None | int | float
Arguments = tuple[Argument, ...]
Options = Mapping[str, int | str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Launch:
    """`options` become #define lines, so a key may be a macro with parameters.

    `grid` counts work items and is rounded up to whole work groups: kernels check their bounds.
    `local` is shrunk to the kernel's limit, unless the kernel has a reqd_work_group_size.
    """

    file: str  # under kernels/, without ".cl"
    function: str = ""  # the file's own name by default
    options: Options = field(default_factory=dict)
    arguments: tuple[Argument, ...]
    grid: tuple[int, ...]
    local: tuple[int, ...] = ()  # missing axes are 1; empty leaves the size to the device
    registers: int = 0  # if not 0, NVIDIA's compiler gives a work item no more than this
    stage: str
    operations: int = 0
    detail: str = ""

    @property
    def kernel(self) -> str:
        return self.function or self.file.rpartition("/")[2]


def form_options(problem: Problem) -> dict[str, int | str]:
    """What common/tensors.cl needs."""
    return {
        "SRC_LAYOUT": problem.src.layout.upper(),
        "SRC_TYPE": problem.src.dtype.upper(),
        "DST_LAYOUT": problem.dst.layout.upper(),
        "DST_TYPE": problem.dst.dtype.upper(),
    }


def activation_arguments(activation: Activation) -> tuple[float, float]:
    """For ACTIVATION_PARAMETERS."""
    alpha, beta = activation.bounds or activation[1:]
    return float(alpha), float(beta)


def activation_options(activation: Activation) -> dict[str, int | str]:
    """None, ReLU and ReLU6 are all one function."""
    return {"ACTIVATION_FUNCTION": "F_clip" if activation.bounds else f"F_{activation.kind}"}


def epilogue_arguments(problem: Convolve, bias: Slot = BIAS) -> tuple[Argument, ...]:
    """For EPILOGUE_PARAMETERS."""
    return bias, read(1) if problem.residual else None, *activation_arguments(problem.activation)


def call_weight_slots(problem: Convolve) -> tuple[Slot, Slot]:
    """The plain weight and bias that came with the call."""
    return read(1 + problem.residual), read(2 + problem.residual)
