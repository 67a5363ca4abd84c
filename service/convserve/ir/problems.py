"""The work that a back end must know how to do, at fixed shapes and in fixed forms.

A problem is hashable and holds no weights: equal problems share their tuning.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from convserve.checks import Pair, Shape
from convserve.ir.tensors import PLAIN, Form, Tensor
from convserve.model.ops.image import Image
from convserve.model.ops.window import Pads


class Activation(NamedTuple):
    """Every kind passes a NaN on.

    none, sigmoid, silu, hard_swish; clip to [alpha, beta], which covers ReLU and ReLU6;
    leaky_relu with slope alpha; hard_sigmoid, alpha * x + beta clipped to [0, 1].
    """

    kind: str = "none"
    alpha: float = 0.0
    beta: float = 0.0


IDENTITY = Activation()


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Reads `inputs` in form `src` and writes all of one output in form `dst`.

    Writing an integer type rounds to nearest even and saturates, and a NaN becomes 0.
    """

    inputs: tuple[Shape, ...]
    output_shape: Shape
    src: Form = PLAIN
    dst: Form = PLAIN

    @property
    def input_shape(self) -> Shape:
        return self.inputs[0]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """What a step of this problem reads, in order."""
        return tuple(Tensor(shape, self.src) for shape in self.inputs)

    @property
    def writes(self) -> Tensor:
        return Tensor(self.output_shape, self.dst)

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape)

    @property
    def moved_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.reads) + self.writes.nbytes


@dataclass(frozen=True, kw_only=True)
class Windowed(Problem):
    """A problem with a window that slides over height and width."""

    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)

    def window(self, axis: int) -> tuple[int, int, int, int]:
        """Taps, stride, dilation and leading padding: down for axis 0, across for 1."""
        return self.kernel[axis], self.stride[axis], self.dilation[axis], self.pads[axis]

    def along(self, axis: int) -> tuple[int, int, int, int, int, int]:
        """The input's and the output's length on that axis, then its `window`."""
        return self.input_shape[2 + axis], self.output_shape[2 + axis], *self.window(axis)


@dataclass(frozen=True, kw_only=True)
class Convolve(Windowed):
    """activation(correlation + bias + residual).

    Constants: float32 weight [out, in/groups, kh, kw] and bias [out], which is never missing.
    Reads the input; then the residual, in form `dst`, if there is one; then, with
    `call_weights`, a plain weight and bias in place of the constants.
    """

    padding_mode: str = "zeros"  # always "zeros" when nothing is padded
    groups: int = 1
    activation: Activation = IDENTITY
    precision: str = "fp32"
    residual: bool = False
    call_weights: bool = False
    separable: bool = False  # every filter has one input channel and is an outer product
    cold_weights: bool = False  # other layers' weights push its own out of the caches

    @property
    def in_channels(self) -> int:
        return self.input_shape[1]

    @property
    def out_channels(self) -> int:
        return self.output_shape[1]

    @property
    def weight_shape(self) -> Shape:
        return self.out_channels, self.in_channels // self.groups, *self.kernel

    @property
    def fan_in(self) -> int:
        return math.prod(self.weight_shape[1:])

    @property
    def reads(self) -> tuple[Tensor, ...]:
        tensors = [Tensor(self.input_shape, self.src)]
        if self.residual:
            tensors.append(self.writes)
        if self.call_weights:
            tensors += [Tensor(self.weight_shape), Tensor((self.out_channels,))]
        return tuple(tensors)

    @property
    def operations(self) -> int:
        """Those of the direct algorithm, whichever one runs."""
        return 2 * math.prod(self.output_shape) * self.fan_in

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.stride == (1, 1) and not any(self.pads)

    def flattened(self) -> "Convolve":
        """A pointwise layer's image as one long row: longer runs, and only one ragged tile."""
        if not self.is_pointwise:
            return self
        row = 1, math.prod(self.input_shape[2:])
        return replace(
            self,
            inputs=((*self.input_shape[:2], *row),),
            output_shape=(*self.output_shape[:2], *row),
        )


@dataclass(frozen=True, kw_only=True)
class Convert(Problem):
    """The same values in another form, or a copy in the same one."""


@dataclass(frozen=True, kw_only=True)
class View(Problem):
    """The same bytes under another shape or form. It needs no launch, so no back end sees it."""

    @property
    def operations(self) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Overlap(Windowed):
    """A transposed convolution's second half, after a 1x1 convolution made every tap's product.

    Input channels are ordered [group][tap][channel in group]. Tap (i, j) of input pixel (y, x)
    is added to output pixel (y * stride - top + i * dilation, likewise x).
    Constants: bias [channels].
    """

    groups: int
    activation: Activation = IDENTITY


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    """The max or average of each window's pixels inside the input. A max passes a NaN on.

    With `count_padding` an average divides by the window's positions inside the padded input.
    """

    kind: str
    count_padding: bool = False

    @property
    def is_global(self) -> bool:
        """Whether its one window is the whole image."""
        whole = self.kernel == self.input_shape[2:] and self.output_shape[2:] == (1, 1)
        return whole and self.dilation == (1, 1) and not any(self.pads)

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape) * math.prod(self.kernel)


@dataclass(frozen=True, kw_only=True)
class Resize(Problem):
    """Constants, for the output's rows and then its columns: int32 [2] source indices of each,
    and the float32 share of the second. Nearest reads the first index alone.
    """

    bilinear: bool


@dataclass(frozen=True, kw_only=True)
class Activate(Problem):
    activation: Activation


@dataclass(frozen=True, kw_only=True)
class Binary(Problem):
    """activation(a `kind` b). Both inputs have the output's rank, and axes of 1 broadcast."""

    kind: str
    activation: Activation = IDENTITY


@dataclass(frozen=True, kw_only=True)
class Softmax(Problem):
    axis: int


@dataclass(frozen=True, kw_only=True)
class Concat(Problem):
    axis: int


@dataclass(frozen=True, kw_only=True)
class Gather(Problem):
    """Slice, transpose and pad in one.

    Index i on output axis k is index `starts[k] + i * steps[k]` on input axis `order[k]`.
    Outside the input, which only steps of 1 may reach, the value is `fill`.
    """

    order: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    fill: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Frame(Problem):
    """The image stage. Reads uint8 [batch, rows, pitch], then the call's int32 [8] mapping:
    the source box and the target box, each as x, y, width, height.
    """

    stage: Image

    @property
    def levels(self) -> tuple[float, ...]:
        """The fill, three means and three scales; a grey stage repeats its one."""
        return float(self.stage.fill), *(self.stage.mean * 3)[:3], *(self.stage.scale * 3)[:3]

    @property
    def reverses_colours(self) -> bool:
        return (self.stage.format == "bgr") != (self.stage.channels == "bgr")

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return Tensor(self.input_shape, Form(dtype="uint8")), Tensor((8,), Form(dtype="int32"))
