"""What the half-precision convolutions have in common."""

import math
from typing import Generic

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, V
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.execution import allocate
from convserve.engine.cpu.runtime.launch import packed
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.functions import FUNCTIONS, Activation
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Form, ceil_div

HALF = 2  # bytes
LANES = 8
TILE_ROWS, PANEL, CHUNK = 8, 16, 4  # as in native/gemm/fp16/multiply.h
_LARGEST = float(np.finfo(np.float16).max)
_MOST_BYTES = 1 << 30  # of a tensor, since the kernels' offsets have 32 bits
# The activations of native/common/fp16/functions.cpp, with their vector instructions.
_FUNCTIONS = {
    "leaky_relu": 3,
    "sigmoid": 32,
    "silu": 12,
    "hard_sigmoid": 4,
    "hard_swish": 5,
    "gelu": 10,
    "gelu_tanh": 10,
}


def is_halves(form: Form) -> bool:
    return form[:2] == ("nhwc", "float16")


def fits_half(activation: Activation) -> bool:
    return all(abs(it) <= _LARGEST or math.isinf(it) for it in activation[1:])


def function_name(activation: Activation) -> str:
    """A HalfFunction."""
    return activation.kind if activation.kind in _FUNCTIONS else "widened"


def function_cycles(device: Target, activation: Activation, values: int) -> float:
    if activation.bounds:
        steps: float = sum(map(math.isfinite, activation.bounds))
    else:
        steps = 3 + _FUNCTIONS.get(activation.kind, 8 + 2 * FUNCTIONS[activation.kind].cost)
    return values / LANES * steps * device.costs.half_step


def product_cycles(device: Target, rows: int, columns: int, depth: int, run: int) -> float:
    costs, runs = device.costs, ceil_div(depth, run)
    vectors, panels = ceil_div(columns, LANES), ceil_div(columns, PANEL)
    tiles = ceil_div(rows, TILE_ROWS)
    term = max(rows * vectors * costs.half_fma, tiles * panels * costs.half_term)
    return depth * term + runs * (rows * vectors * costs.half_sum + panels * costs.half_call)


def staging_cycles(device: Target, form: Form, rows: float, pixels: float, channels: int) -> float:
    """Of native/common/fp16/staging.cpp."""
    costs = device.costs
    if is_halves(form):
        each = channels / LANES * costs.half_copy
    elif form.dtype == "float32" and (channels == 3 or form.layout == "nhwc"):
        each = channels / LANES * costs.half_narrow
    else:
        each = ceil_div(channels, LANES) * costs.half_gather
    return rows * (costs.half_staged_row + pixels * each)


def as_halves(values: Array, spare: int = 0) -> Array:
    """Flat and aligned, and followed by `spare` zeros."""
    result = allocate((values.size + spare) * HALF).view(np.float16)
    result[values.size :] = 0
    result[: values.size].reshape(values.shape)[...] = values
    return result


def padded(values: Array, *multiples: int) -> Array:
    """With zeros, until each of its first axes is a multiple of that."""
    units = (*multiples, *[1] * (values.ndim - len(multiples)))
    return np.pad(values, [(0, -n % unit) for n, unit in zip(values.shape, units, strict=True)])


class HalfConvolution(Algorithm[Convolve, V, Target], Generic[V]):
    solves = Convolve
    requires = frozenset({"fp16"})
    takes_pitched = True

    def usable(self, problem: Convolve, device: Target) -> bool:
        small = max(problem.reads[0].nbytes, problem.writes.nbytes) <= _MOST_BYTES
        fixed = problem.precision == "fp16" and not problem.call_weights
        return fixed and small and fits_half(problem.activation)

    def _fields(self, problem: Convolve) -> Fields:
        function = function_name(problem.activation)
        return {**arguments.convolution(problem), "weight": packed(0), "function": function}
