"""Which axes of a Filter's input are rows, columns and channels."""

from typing import NamedTuple

from convserve.checks import Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.builder import Builder, Operand

_COLOURS = 4  # the most channels that a picture usually has
_MANY = 17  # an axis this long is hardly its channels
_NARROW = 32  # values in a row, which would leave most of a vector idle


class Axes(NamedTuple):
    shape: Shape  # the array's own
    image: Shape  # [batch, channels, height, width]; the array has channels last unless it is this
    kernel: Pair

    def to_image(self, graph: Builder, x: Operand) -> Operand:
        if len(self.shape) == 4:
            return x
        _, channels, height, width = self.image
        return graph.reshape(x, (1, height, width, channels)).transposed((0, 3, 1, 2))

    def from_image(self, graph: Builder, y: Operand) -> Operand:
        return y if len(self.shape) == 4 else graph.reshape(y.transposed((0, 2, 3, 1)), self.shape)


def axes_for(shape: Shape, kernel: Shape) -> Axes:
    """Refuses what could be read in two ways."""
    if not 1 <= len(shape) <= 4:
        expected = "[samples], [height, width], [height, width, channels] or a batch of images"
        raise invalid("input.shape", shape, expected)
    if len(shape) == 1:
        if sum(taps > 1 for taps in kernel) > 1:
            raise InvalidArgument(
                f"the input is a signal of {shape[0]} samples, but the kernel is {list(kernel)}. "
                "Pass a picture, or make the filter from a 1-D kernel."
            )
        return Axes(shape, (1, 1, 1, *shape), (1, max(kernel)))
    image = shape if len(shape) == 4 else (1, *(shape[2:] or (1,)), *shape[:2])
    _, channels, height, width = image
    if len(kernel) == 1:
        kernel = _along_the_long_axis(shape, (height, width), kernel[0])
    elif len(shape) == 3 and height <= _COLOURS and min(width, channels) >= _MANY:
        raise InvalidArgument(
            f"the input is {list(shape)}, which could be {height} rows of {channels} channels, or "
            f"{height} planes. For planes, pass x[None] or x.transpose(1, 2, 0); for rows, "
            'x[None] with layout="nhwc".'
        )
    elif len(shape) == 4 and width in (3, _COLOURS) and min(channels, height) >= _MANY:
        raise InvalidArgument(
            f"the input could be {channels} planes that are {width} wide, or a picture of "
            f"{width} channels. For planes, filter each alone."
        )
    if len(shape) < 4 and kernel[1] == 1 and width * channels < _NARROW:
        return Axes(shape, (1, width * channels, 1, height), (1, kernel[0]))
    return Axes(shape, image, (kernel[0], kernel[1]))


def _along_the_long_axis(shape: Shape, size: Pair, taps: int) -> Pair:
    if min(size) > 1:
        raise InvalidArgument(
            f"the input is {list(shape)}, so a 1-D kernel could run along its rows or down its "
            "columns. Make the filter from kernel[None, :] for rows, or from kernel[:, None] for "
            "columns and for [samples, channels]."
        )
    return (1, taps) if size[0] == 1 else (taps, 1)
