"""Pooling and resizing over height and width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from convserve import checks
from convserve.checks import Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.model.ops import window
from convserve.model.ops.base import Op, image_shape
from convserve.model.ops.window import Padding, PaddingLike, Pads
from convserve.model.sizes import Size, checked_sizes, resolved

POOL_KINDS = ("max", "average")
COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_LONGEST_RESIZED = 2**22  # positions are float32, which past this cannot hold a half pixel


@dataclass(frozen=True, init=False)
class Pool(Op):
    """ONNX `MaxPool` or `AveragePool`. The stride defaults to the kernel."""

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
            kind=checks.one_of("kind", kind, POOL_KINDS),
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


@dataclass(frozen=True)
class GlobalPool(Op):
    """The max or average of each channel, as [batch, channels, 1, 1]."""

    tag = "global_pool"

    kind: str = "average"

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, POOL_KINDS)

    def output_shape(self, *inputs: Shape) -> Shape:
        return *image_shape(inputs[0])[:2], 1, 1


@dataclass(frozen=True)
class Resize(Op):
    """ONNX `Resize`, nearest or bilinear, to `size` or by `scale`, each one number or two."""

    tag = "resize"

    mode: str = "nearest"
    size: tuple[Size, ...] = ()
    scale: tuple[float, ...] = ()
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, ("nearest", "bilinear"))
        checks.one_of("coordinates", self.coordinates, COORDINATES)
        checks.one_of("rounding", self.rounding, ROUNDINGS)
        scales = checks.listed("scale", checks.both(self.scale))
        self._keep(
            size=checked_sizes("size", checks.both(self.size)),
            scale=tuple(checks.real("scale", item) for item in scales),
        )
        if sorted((len(self.size), len(self.scale))) != [0, 2]:
            raise InvalidArgument("a resize takes either size or scale, as (height, width).")
        if min(self.scale, default=1) <= 0:
            raise invalid("scale", self.scale, "positive numbers")

    def output_shape(self, *inputs: Shape) -> Shape:
        batch, channels, *size = image_shape(inputs[0])
        # ONNX multiplies in float32, where 0.7 of 10 is 7.
        scaled = (
            checks.real("scaled size", n * by) for n, by in zip(size, self.scale, strict=True)
        )
        result = resolved(self.size) or tuple(map(math.floor, scaled))
        if max(result) > _LONGEST_RESIZED:
            raise invalid("the resized (height, width)", result, f"at most {_LONGEST_RESIZED} each")
        return batch, channels, *result
