"""The structs of native/common/, as runs of launch arguments."""

import math

from convserve.engine.cpu.runtime.launch import OUTPUT, Argument, Buffer, packed, read
from convserve.ir.problems import Activation, Convolve
from convserve.ir.tensors import Tensor
from convserve.model.ops.conv import PADDING_MODES

Arguments = tuple[Argument, ...]

# In the order of the C++ enums.
DTYPES = ("float32", "float16", "uint8", "uint16")
_ACTIVATIONS = ("none", "clip", "leaky_relu", "sigmoid", "silu", "hard_sigmoid", "hard_swish")


def view(buffer: Buffer, tensor: Tensor) -> Arguments:
    """Of an nchw or nhwc tensor with four axes."""
    _, channels, height, width = tensor.shape
    planar = tensor.form.layout == "nchw"
    steps = (height * width, width, 1) if planar else (1, width * channels, channels)
    return buffer, DTYPES.index(tensor.form.dtype), channels * height * width, *steps


def geometry(problem: Convolve) -> Arguments:
    return (
        problem.input_shape[0],
        problem.groups,
        problem.in_channels // problem.groups,
        problem.out_channels // problem.groups,
        *problem.along(0),
        *problem.along(1),
        PADDING_MODES.index(problem.padding_mode),
    )


def activation(function: Activation) -> Arguments:
    if function.kind == "none":
        return 0, -math.inf, math.inf
    return _ACTIVATIONS.index(function.kind), float(function.alpha), float(function.beta)


def has_plain_epilogue(problem: Convolve) -> bool:
    return problem.dst.dtype == "float32" and problem.activation.kind in ("none", "clip")


def epilogue(problem: Convolve) -> Arguments:
    residual = read(1) if problem.residual else None
    return *view(OUTPUT, problem.writes), residual, *activation(problem.activation)


def weights(problem: Convolve) -> tuple[Buffer, Buffer]:
    """The weight and bias: plain if they come with the call, else as the algorithm packed them."""
    if problem.call_weights:
        return read(1 + problem.residual), read(2 + problem.residual)
    return packed(0), packed(1)
