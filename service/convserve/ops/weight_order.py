"""The order of a convolution's weight axes, on which frameworks differ."""

from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid

_WIDEST_USUAL_KERNEL = 11


def reordered(weight: Array, given: str, wanted: str) -> Array:
    """Each order names the axes: o and i for output and input channels, h and w for the kernel."""
    if not isinstance(given, str) or sorted(given.lower()) != sorted(wanted):
        raise invalid("weight_order", given, "o, i, h and w in the axes' order, as hwio for Keras")
    return weight.transpose([given.lower().index(axis) for axis in wanted])


def may_be_hwio(shape: Shape) -> bool:
    """Whether the first two axes make a usual kernel, and the last two an unusual one."""
    out, channels, height, width = shape
    usual = (
        (height % 2 and width % 2)
        or max(height, width) <= 3
        or height == width <= 6
        or (out == channels == 1 and 1 in (height, width))  # a signal's filter
    )
    return out == channels <= _WIDEST_USUAL_KERNEL and not usual


def two_orders(shape: Shape, spelling: str = 'weight_order="{}"') -> InvalidArgument:
    """`spelling` is how the caller would name an order."""
    first, second, third, last = shape
    return InvalidArgument(
        f"weight.shape is {list(shape)}, which could be [out, in, kh, kw] with a {third}x{last} "
        f"kernel ({spelling.format('oihw')}) or, as in Keras, [kh, kw, in, out] with a "
        f"{first}x{second} kernel ({spelling.format('hwio')}). Name the order."
    )
