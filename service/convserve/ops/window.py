"""The geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence

from convserve.checks import Pair, both, one_of, wholes
from convserve.errors import InvalidArgument, invalid
from convserve.ir.problems.window import Pads

Padding = Pads | str  # or "same", "same_lower"
PaddingLike = int | Sequence[int] | str


def checked_padding(value: PaddingLike) -> Padding:
    if isinstance(value, str):
        named = one_of("padding", value, ("valid", "same", "same_lower"))
        return (0, 0, 0, 0) if named == "valid" else named
    sides = wholes("padding", both(value), 0)
    if len(sides) not in (2, 4):
        raise invalid("padding", value, "one number, (height, width) or (top, left, bottom, right)")
    return sides[0], sides[1], sides[-2], sides[-1]


def span(kernel: Pair, dilation: Pair) -> Pair:
    """How many input pixels a window stretches over."""
    return (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1


def share_out(totals: Sequence[int], padding: str) -> Pads:
    """Split each axis's padding; the odd pixel goes last for "same", first for "same_lower"."""
    top, left = ((total + (padding == "same_lower")) // 2 for total in totals)
    return top, left, totals[0] - top, totals[1] - left


def explicit_pads(padding: Padding, size: Pair, reach: Pair, stride: Pair) -> Pads:
    if not isinstance(padding, str):
        return padding
    totals = [max(0, (size[i] - 1) // stride[i] * stride[i] + reach[i] - size[i]) for i in (0, 1)]
    return share_out(totals, padding)


def window_count(size: Pair, pads: Pads, reach: Pair, stride: Pair) -> Pair:
    padded = [size[i] + pads[i] + pads[i + 2] for i in (0, 1)]
    if padded[0] < reach[0] or padded[1] < reach[1]:
        raise InvalidArgument(
            f"input is {size[0]}x{size[1]} pixels, {padded[0]}x{padded[1]} when padded; "
            f"expected at least the kernel's {reach[0]}x{reach[1]}."
        )
    return (padded[0] - reach[0]) // stride[0] + 1, (padded[1] - reach[1]) // stride[1] + 1
