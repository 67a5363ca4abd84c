"""What kernels/filter/planes.cl takes. All sizes are arguments, so few programs are built."""

from convserve.engine.opencl.runtime.launch import Arguments, activation_options, form_options
from convserve.engine.opencl.sizes import Sizes
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems import Problem

SCRATCH_BYTES = 16 << 20  # a large picture is taken in parts of about this size


def is_unblocked(problem: Problem) -> bool:
    return not (problem.src.is_blocked or problem.dst.is_blocked)


def options(
    problem: Problem, sizes: Sizes, activation: Activation = IDENTITY
) -> dict[str, int | str]:
    own = {"INPUT_TYPE": problem.src.dtype.upper()}
    return (
        form_options(problem) | activation_options(activation) | sizes.options(Sizes._fields) | own
    )


def arguments(sizes: Sizes) -> Arguments:
    return sizes.arguments(Sizes._fields)
