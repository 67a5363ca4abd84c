"""A convolution's sizes as kernels/common/sizes.cl takes them."""

from typing import NamedTuple

from convserve.ir.problems import Convolve
from convserve.ir.problems.quantised import QuantisedConvolve
from convserve.ir.problems.window import BORDERS

Layer = Convolve | QuantisedConvolve

IMAGE_FIELDS = ("images", "height", "width", "out_height", "out_width", "top", "left")
CHANNEL_FIELDS = ("groups", "inputs", "outputs")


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

    @classmethod
    def of(cls, problem: Layer) -> "Sizes":
        images, _, height, width = problem.input_shape
        _, _, out_height, out_width = problem.output_shape
        top, left, _, _ = problem.pads
        groups, mode = problem.groups, BORDERS.index(problem.padding_mode)
        channels = problem.in_channels // groups, problem.out_channels // groups
        (kernel_y, kernel_x), (dilation_y, dilation_x) = problem.kernel, problem.dilation
        dilation = dilation_y if kernel_y > 1 else 1, dilation_x if kernel_x > 1 else 1
        image = images, height, width, out_height, out_width, top, left
        return cls(*image, groups, *channels, *problem.kernel, *problem.stride, *dilation, mode)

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

    @property
    def has_far_padding(self) -> bool:
        """Whether a border would have to repeat the image more than once."""
        down = (self.out_height - 1) * self.stride_y + (self.kernel_y - 1) * self.dilation_y
        across = (self.out_width - 1) * self.stride_x + (self.kernel_x - 1) * self.dilation_x
        axes = (self.height, self.top, down), (self.width, self.left, across)
        far = any(max(pad, last - pad - size + 1) >= size for size, pad, last in axes)
        return far and BORDERS[self.padding_mode] not in ("zeros", "replicate")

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
            "FAR_PADDING": self.has_far_padding,
        }

    def arguments(self, variable: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in variable)
