"""Problems on 8-bit codes, to check kernels with."""

from typing import Any

from convserve.checks import Pair, Shape
from convserve.ir.access import Access
from convserve.ir.problems import Problem, StridedCopy
from convserve.ir.problems.copy import Piece
from convserve.ir.problems.quantised import (
    Combine,
    Lookup,
    QuantisedConvolve,
    QuantisedMatMul,
    QuantisedPool,
    QuantisedResize,
)
from convserve.ir.quantisation import coded


def int8_layer(
    shape: Shape,
    outputs: int,
    kernel: Pair,
    padded: bool = True,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    **more: Any,
) -> QuantisedConvolve:
    reach = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    top, left = (n // 2 * padded for n in reach)
    axes = zip(shape[2:], (top, left), reach, stride, strict=True)
    size = ((n + 2 * pad - span - 1) // step + 1 for n, pad, span, step in axes)
    return QuantisedConvolve(
        reads=(coded(shape),),
        writes=coded((shape[0], outputs, *size)),
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        pads=(top, left, top, left),
        **more,
    )


def int8_operations(shape: Shape) -> dict[str, Problem]:
    """The problems other than convolution, on images of this shape."""
    images, channels, height, width = shape
    x, gate = coded(shape), coded((images, channels, 1, 1))
    halved = coded((images, channels, (height + 1) // 2, (width + 1) // 2))
    joined = coded((images, 2 * channels, height, width))
    window: dict[str, Any] = {"kernel": (3, 3), "stride": (2, 2), "pads": (1, 1, 1, 1)}
    places = (Access.box(joined.shape, (0, first, 0, 0), shape) for first in (0, channels))
    pieces = tuple(Piece(Access.whole(shape), it) for it in places)
    swapped = Access.whole(shape).transposed((0, 1, 3, 2))
    return {
        "int8 matmul": QuantisedMatMul(
            reads=(x, x),
            writes=coded((images, channels, width, width)),
            views=(swapped, Access.whole(shape)),
        ),
        "int8 lookup": Lookup(reads=(x,), writes=x),
        "int8 add": Combine(reads=(x, x), writes=x),
        "int8 gate": Combine(reads=(x, gate), writes=x, multiply=True, mapped=True),
        "int8 concat": StridedCopy(reads=(x, x), writes=joined, pieces=pieces),
        "int8 max pool": QuantisedPool(reads=(x,), writes=halved, kind="max", **window),
        "int8 average pool": QuantisedPool(
            reads=(x,), writes=halved, kind="average", count_padding=True, **window
        ),
        "int8 global pool": QuantisedPool(
            reads=(x,), writes=gate, kind="average", kernel=(height, width)
        ),
        "int8 nearest": QuantisedResize(reads=(halved,), writes=x, taps=(1, 1)),
        "int8 bilinear": QuantisedResize(reads=(halved,), writes=x, taps=(2, 2)),
    }


def int8_cases() -> dict[str, Problem]:
    return {
        "int8 3x3": int8_layer((1, 62, 45, 46), 67, (3, 3), short_sums=True),
        "int8 3x3 stride 2": int8_layer((1, 64, 57, 58), 48, (3, 3), stride=(2, 2)),
        "int8 1x1": int8_layer((1, 126, 29, 30), 131, (1, 1), mapped=True),
        "int8 depthwise": int8_layer((1, 70, 57, 58), 70, (3, 3), groups=70),
        **int8_operations((1, 40, 45, 46)),
    }
