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
from convserve.ir.problems.resize import neighbours
from convserve.ops.base import PerImage, image_shape
from convserve.ops.resampling import ROUNDINGS, positions
from convserve.ops.sizes import Size, checked_sizes, resolved

COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_LONGEST_RESIZED = 2**22  # positions are float32, which past this cannot hold a half pixel


@dataclass(frozen=True)
class Resize(PerImage):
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

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        shape = self.output_shape(x.shape)
        sides = x.shape[2:], shape[2:], self.scale or (None, None)

        def tables() -> list[Array]:
            return [table for axis in zip(*sides, strict=True) for table in self._tables(*axis)]

        constants = Constants((self, x.shape[2:]), 12 * sum(shape[2:]), tables)
        return graph.emit(
            problems.Resize, [x], shape, "float32", constants, bilinear=self.mode != "nearest"
        )

    def _tables(self, before: int, after: int, scale: float | None) -> tuple[Array, Array]:
        at = positions(self.coordinates, before, after, scale)
        if self.mode == "nearest":
            at = ROUNDINGS[self.rounding](at)
        return neighbours(np.clip(at.astype(np.float64), 0, before - 1))
