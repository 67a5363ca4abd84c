"""Pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from convserve import checks
from convserve.checks import Pair, Shape
from convserve.errors import invalid
from convserve.ir import problems
from convserve.ir.access import Span
from convserve.ir.builder import Builder, Operand
from convserve.ir.problems.window import Pads
from convserve.ops import window
from convserve.ops.base import PerImage, image_shape
from convserve.ops.reduce import reduce
from convserve.ops.window import Padding, PaddingLike

POOL_KINDS = ("max", "average")
# From this many windows over each pixel, a running max at every position beats a strided one.
_MOST_OVERLAP = 64


@dataclass(frozen=True, init=False)
class Pool(PerImage):
    """ONNX `MaxPool` or `AveragePool`, or a window's "min". The stride defaults to the kernel."""

    tag = "pool"

    kind: str
    kernel: Pair
    stride: Pair
    dilation: Pair
    padding: Padding
    ceil_mode: bool
    count_padding: bool  # whether an average divides by padded positions too

    def __init__(
        self,
        kind: str,
        kernel: int | Sequence[int],
        *,
        stride: int | Sequence[int] | None = None,
        dilation: int | Sequence[int] = 1,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        count_padding: bool = False,
    ) -> None:
        self._keep(
            kind=checks.one_of("kind", kind, (*POOL_KINDS, "min")),
            kernel=checks.pair("kernel", kernel),
            stride=checks.pair("stride", kernel if stride is None else stride),
            dilation=checks.pair("dilation", dilation),
            padding=window.checked_padding(padding),
            ceil_mode=checks.flag("ceil_mode", ceil_mode),
            count_padding=checks.flag("count_padding", count_padding),
        )
        reach = window.span(self.kernel, self.dilation)
        if any(pad >= reach[i % 2] for i, pad in enumerate(self.pads((1, 1)))):
            raise invalid("padding", padding, f"less than the kernel's {reach[0]}x{reach[1]}")

    def pads(self, size: Pair) -> Pads:
        reach = window.span(self.kernel, self.dilation)
        return window.explicit_pads(self.padding, size, reach, self.stride)

    def output_shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = image_shape(inputs[0])
        size, reach = (height, width), window.span(self.kernel, self.dilation)
        top, left, bottom, right = pads = self.pads(size)
        if not self.ceil_mode:
            return batch, channels, *window.window_count(size, pads, reach, self.stride)
        overhang = top, left, bottom + self.stride[0] - 1, right + self.stride[1] - 1
        counts = window.window_count(size, overhang, reach, self.stride)
        # A window may hang over the end, but not start past the input.
        starts = (-(-(size[i] + pads[i]) // self.stride[i]) for i in (0, 1))
        return batch, channels, *map(min, counts, starts)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        shape, stride = self.output_shape(x.shape), self.stride
        pool = partial(
            graph.emit,
            problems.Pool,
            [x],
            kind=self.kind,
            kernel=self.kernel,
            dilation=self.dilation,
            pads=self.pads((x.shape[2], x.shape[3])),
            count_padding=self.count_padding,
        )
        overlap = math.prod(shape[2:]) * math.prod(self.kernel) / math.prod(x.shape[2:])
        if self.kind == "average" or self.dilation != (1, 1) or overlap < _MOST_OVERLAP:
            return pool(shape, stride=stride)
        every = pool((*shape[:2], *((shape[2 + i] - 1) * stride[i] + 1 for i in (0, 1))))
        for axis in (0, 1):
            every = graph.slice(every, 2 + axis, Span(0, shape[2 + axis], stride[axis]))
        return every


@dataclass(frozen=True)
class GlobalPool(PerImage):
    """The max or average of each channel, as [batch, channels, 1, 1]."""

    tag = "global_pool"

    kind: str = "average"

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, POOL_KINDS)

    def output_shape(self, *inputs: Shape) -> Shape:
        return *image_shape(inputs[0])[:2], 1, 1

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        return reduce(graph, "max" if self.kind == "max" else "mean", x, (2, 3))
