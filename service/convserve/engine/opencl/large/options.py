"""What this family's kernels take, and the options and arguments of kernels/large/output.cl."""

from functools import lru_cache

import numpy as np

from convserve.engine.opencl.runtime.launch import (
    Argument,
    activation_arguments,
    activation_options,
    epilogue_arguments,
    form_options,
)
from convserve.engine.opencl.sizes import IMAGE_FIELDS, Layer, Sizes
from convserve.engine.opencl.traits import Traits
from convserve.ir.problems import Convolve

FLOAT_TYPES = ("float32", "float16")


@lru_cache(maxsize=256)
def sizes_of(problem: Layer) -> Sizes:
    """A pointwise layer's image becomes one column, which spares the kernels its rows."""
    sizes = Sizes.of(problem)
    return sizes.in_rows_of(1) if sizes.pointwise else sizes


def planar(problem: Convolve) -> bool:
    """Whether it reads and writes NCHW floats, with weights that can be packed beforehand."""
    forms = problem.src, problem.dst
    floats = all(form.layout == "nchw" and form.dtype in FLOAT_TYPES for form in forms)
    return floats and not problem.call_weights


def variable_sizes(fixed: bool, traits: Traits) -> tuple[str, ...]:
    """A large GPU gets a program for each layer. Elsewhere few programs matter more than speed."""
    if fixed:
        return ()
    return IMAGE_FIELDS if traits.large else Sizes._fields


def window_options(sizes: Sizes) -> dict[str, int | str]:
    """For kernels that unroll the window, whatever else is an argument."""
    names = "kernel_y", "kernel_x", "stride_y", "stride_x", "dilation_y", "dilation_x"
    return {name.upper(): getattr(sizes, name) for name in names}


def output_options(problem: Convolve, traits: Traits) -> dict[str, int | str]:
    options = form_options(problem) | activation_options(problem.activation)
    if not traits.large:
        return {**options, "RESIDUAL": "(residual != 0)"}
    limits = activation_arguments(problem.activation)
    alpha, beta = (f"as_float({bits:#x}u)" for bits in np.array(limits, np.float32).view(np.uint32))
    known = {"RESIDUAL": str(int(problem.residual)), "KNOWN_ACTIVATION": f"{alpha}, {beta}"}
    return {**options, **known}


def output_arguments(problem: Convolve, traits: Traits) -> tuple[Argument, ...]:
    """Only what is not compiled in: on NVIDIA, each argument adds to the time of a launch."""
    arguments = epilogue_arguments(problem)
    return arguments[: 1 + problem.residual] if traits.large else arguments


def longest_sum(problem: Convolve) -> int:
    """How many terms one running sum may take before its rounding threatens the contract."""
    return 256 if problem.precision == "fp32-strict" else 4608
