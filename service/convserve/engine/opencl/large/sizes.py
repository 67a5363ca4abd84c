"""The options and arguments that kernels/large/sizes.cl and output.cl expect."""

from typing import NamedTuple

import numpy as np

from convserve.engine.opencl.runtime.launch import (
    Argument,
    activation_arguments,
    epilogue_arguments,
    form_options,
)
from convserve.engine.opencl.traits import Traits
from convserve.ir.problems import Convolve
from convserve.model.ops.conv import PADDING_MODES

IMAGE_FIELDS = ("images", "height", "width", "out_height", "out_width", "top", "left")
FLOAT_TYPES = ("float32", "float16")


class Sizes(NamedTuple):
    images: int
    height: int
    width: int
    out_height: int
    out_width: int
    top: int = 0
    left: int = 0
    groups: int = 1
    inputs: int = 1  # channels of one group
    outputs: int = 1
    kernel_y: int = 1
    kernel_x: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    padding_mode: int = 0

    @property
    def taps(self) -> int:
        return self.kernel_y * self.kernel_x

    @property
    def plane(self) -> int:
        return self.out_height * self.out_width

    @property
    def pixels(self) -> int:
        return self.images * self.plane

    @property
    def pointwise(self) -> bool:
        """Whether each output pixel is made from the input pixel in its place."""
        same = (self.height, self.width) == (self.out_height, self.out_width)
        return same and self.taps == self.stride_y == self.stride_x == 1

    def in_rows_of(self, width: int) -> "Sizes":
        """A pointwise layer's image may have any shape."""
        height = self.plane // width
        return self._replace(height=height, width=width, out_height=height, out_width=width)

    def options(self, variable: tuple[str, ...]) -> dict[str, int | str]:
        """Compiles in every size but those named."""
        fields = self._asdict().items()
        return {
            "SIZES": ", ".join(name if name in variable else str(n) for name, n in fields),
            "SIZE_PARAMETERS": " ".join(f"int {name}," for name in variable),
        }

    def arguments(self, variable: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in variable)


def sizes_of(problem: Convolve) -> Sizes:
    """A pointwise layer's image becomes one column, which spares the kernels its rows."""
    images, _, height, width = problem.input_shape
    _, _, out_height, out_width = problem.output_shape
    top, left, _, _ = problem.pads
    groups, mode = problem.groups, PADDING_MODES.index(problem.padding_mode)
    channels = problem.in_channels // groups, problem.out_channels // groups
    (kernel_y, kernel_x), (dilation_y, dilation_x) = problem.kernel, problem.dilation
    dilation = dilation_y if kernel_y > 1 else 1, dilation_x if kernel_x > 1 else 1
    image = images, height, width, out_height, out_width, top, left
    sizes = Sizes(*image, groups, *channels, *problem.kernel, *problem.stride, *dilation, mode)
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


def output_options(problem: Convolve, traits: Traits) -> dict[str, int | str]:
    if not traits.large:
        return {**form_options(problem), "RESIDUAL": "(residual != 0)"}
    kind, *limits = activation_arguments(problem.activation)
    alpha, beta = (f"as_float({bits:#x}u)" for bits in np.array(limits, np.float32).view(np.uint32))
    known = {"RESIDUAL": str(int(problem.residual)), "KNOWN_ACTIVATION": f"{kind}, {alpha}, {beta}"}
    return {**form_options(problem), **known}


def output_arguments(problem: Convolve, traits: Traits) -> tuple[Argument, ...]:
    """Only what is not compiled in: on NVIDIA, each argument adds to the time of a launch."""
    arguments = epilogue_arguments(problem)
    return arguments[: 1 + problem.residual] if traits.large else arguments


def longest_sum(problem: Convolve) -> int:
    """How many terms one running sum may take before its rounding threatens the contract."""
    return 256 if problem.precision == "fp32-strict" else 4608
