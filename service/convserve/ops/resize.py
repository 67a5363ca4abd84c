"""Resizing over height and width."""

import math
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ir.constants import Constants
from convserve.ops.base import PerImage, image_shape
from convserve.ops.resampling import COORDINATES, MODES, ROUNDINGS, Resampling
from convserve.ops.sizes import Size, checked_sizes, resolved

_LONGEST_RESIZED = 2**22  # positions are float32, which past this cannot hold a half pixel


@dataclass(frozen=True)
class Resize(PerImage):
    """ONNX `Resize`, to `size` or by `scale`, each one number or two."""

    tag = "resize"
    mode: str = "nearest"
    size: tuple[Size, ...] = ()
    scale: tuple[float, ...] = ()
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    antialias: bool | None = None
    cubic_a: float | None = None  # by default -0.75
    exclude_outside: bool | None = None
    keep_aspect: str | None = None  # not_larger or not_smaller than `size`
    roi: tuple[float, ...] | None = None  # for tf_crop_and_resize: top, left, bottom, right
    fill: float | None = None  # and what lies outside the input there

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, MODES)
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
        for name in ("antialias", "exclude_outside", "cubic_a", "fill"):
            if (value := getattr(self, name)) is not None:
                real = name in ("cubic_a", "fill")
                self._keep(
                    **{name: checks.real(name, value) if real else checks.flag(name, value) or None}
                )
        if self.keep_aspect is not None:
            checks.one_of(
                "keep_aspect", self.keep_aspect, ("not_larger", "not_smaller") if self.size else ()
            )
        if self.roi is not None:
            self._keep(roi=tuple(checks.real("roi", it) for it in checks.listed("roi", self.roi)))
            if len(self.roi) != 4 or self.coordinates != "tf_crop_and_resize":
                raise invalid(
                    "roi", self.roi, "(top, left, bottom, right), with tf_crop_and_resize"
                )

    def _targets(self, size: Shape) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """The result's height and width, and their scales."""
        if self.scale:
            # ONNX multiplies in float32, where 0.7 of 10 is 7.
            scaled = (
                checks.real("scaled size", n * by) for n, by in zip(size, self.scale, strict=True)
            )
            return tuple(map(math.floor, scaled)), self.scale
        wanted = resolved(self.size)
        scales = tuple(after / before for after, before in zip(wanted, size, strict=True))
        if self.keep_aspect is None:
            return wanted, scales
        scale = min(scales) if self.keep_aspect == "not_larger" else max(scales)
        return tuple(math.floor(n * scale + 0.5) for n in size), (scale, scale)

    def output_shape(self, *inputs: Shape) -> Shape:
        batch, channels, *size = image_shape(inputs[0])
        result, _ = self._targets(tuple(size))
        if max(result) > _LONGEST_RESIZED:
            raise invalid("the resized (height, width)", result, f"at most {_LONGEST_RESIZED} each")
        return batch, channels, *result

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,), roi = inputs, self.roi or (0.0, 0.0, 1.0, 1.0)
        rules = self.mode, self.coordinates, self.rounding, bool(self.antialias)
        cubic = -0.75 if self.cubic_a is None else self.cubic_a, bool(self.exclude_outside)
        size, scales = self._targets(x.shape[2:])
        rows, columns = (
            Resampling(x.shape[2 + i], size[i], scales[i], *rules, *cubic, (roi[i], roi[2 + i]))
            for i in (0, 1)
        )
        if rows.taps * columns.taps <= 4:
            y = _resample(graph, x, rows, columns)
        else:  # one axis at a time takes the sum of their taps, not the product
            y = _resample(graph, x, rows, _unchanged(columns, columns.before))
            y = _resample(graph, y, _unchanged(rows, rows.after), columns)
        if self.coordinates != "tf_crop_and_resize":
            return y

        def inside() -> Array:
            down, across = (
                (at >= 0) & (at <= it.before - 1)
                for it in (rows, columns)
                for at in [it.positions()]
            )
            return np.outer(down, across)

        mask = graph.computed_constant((rows, columns, "inside"), y.shape[2:], bool, inside)
        return graph.apply("where", mask, y, self.fill or 0.0)


def _unchanged(like: Resampling, length: int) -> Resampling:
    return Resampling(length, length, 1.0, "nearest", "asymmetric", *like[5:])


def _resample(graph: Builder, x: Operand, rows: Resampling, columns: Resampling) -> Operand:
    nbytes = 8 * (rows.after * rows.taps + columns.after * columns.taps)
    tables = Constants((rows, columns), nbytes, lambda: [*rows.tables(), *columns.tables()])
    shape = *x.shape[:2], rows.after, columns.after
    return graph.emit(
        problems.Resize, [x], shape, "float32", tables, taps=(rows.taps, columns.taps)
    )
