"""The structs of native/common/, as a launch's arguments."""

from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Buffer, packed, read
from convserve.engine.cpu.runtime.library import Fields
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems import Convolve
from convserve.ir.problems.window import Windowed
from convserve.ir.tensors import Tensor


def view(buffer: Buffer, tensor: Tensor) -> Fields:
    """Of an nchw or nhwc tensor with four axes."""
    image, channel, row, column = tensor.strides
    steps = {"image": image, "channel": channel, "row": row, "column": column}
    return {"data": buffer, "dtype": tensor.form.dtype, **steps}


def _axis(problem: Windowed, axis: int) -> Fields:
    names = "size", "out_size", "taps", "stride", "dilation", "pad"
    return dict(zip(names, problem.along(axis), strict=True))


def activation(function: Activation) -> Fields:
    alpha, beta = function.bounds or function[1:]
    return {"function": None if function.bounds else function.kind, "alpha": alpha, "beta": beta}


def convolution(problem: Convolve) -> Fields:
    """The fields that every convolution's kernel has."""
    return windows(
        problem, problem.groups, problem.padding_mode, problem.activation, problem.residual
    )


def windows(
    problem: Windowed,
    groups: int,
    padding: str = "zeros",
    function: Activation = IDENTITY,
    residual: bool = False,
) -> Fields:
    return {
        "src": view(INPUT, problem.reads[0]),
        "geometry": {
            "batch": problem.input_shape[0],
            "groups": groups,
            "channels": problem.input_shape[1] // groups,
            "out_channels": problem.output_shape[1] // groups,
            "y": _axis(problem, 0),
            "x": _axis(problem, 1),
            "padding": padding,
        },
        "epilogue": {
            "dst": view(OUTPUT, problem.writes),
            "residual": read(1) if residual else None,
            "activation": activation(function),
        },
    }


def has_plain_epilogue(problem: Convolve) -> bool:
    """Whether sums can be finished in registers and stored as they are."""
    return problem.dst.dtype == "float32"


def weights(problem: Convolve) -> dict[str, Buffer]:
    """The weight and bias: plain if they come with the call, else as the algorithm packed them."""
    if problem.call_weights:
        return {"weight": read(1 + problem.residual), "bias": read(2 + problem.residual)}
    return {"weight": packed(0), "bias": packed(1)}
