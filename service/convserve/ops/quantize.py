"""Rounding to a grid of integers, which is how a pipeline says that it runs in int8."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, FloatArray, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand
from convserve.ir.problems.quantised import Round
from convserve.ir.quantisation import Grid
from convserve.ops.base import Batch, Op

INTEGER_DTYPES = ("uint8", "int8", "uint16", "int16")
# Kernels take a smaller float as zero, and 65,535 steps of a larger one are not finite.
_SCALES = 2.0**-126, 2.0**111


@dataclass(frozen=True, eq=False, init=False)
class Quantize(Op):
    """ONNX `QuantizeLinear`, then `DequantizeLinear`: each value moves to the nearest level.

    `scale` and `zero_point` are one number each, or one for each index of `axis`. Work between
    8-bit nodes is done in integers.
    """

    tag = "quantize"

    scale: FloatArray
    zero_point: Array
    dtype: str
    axis: int

    def __init__(
        self, scale: ArrayLike, zero_point: ArrayLike = 0, dtype: str = "uint8", axis: int = 1
    ) -> None:
        limits = np.iinfo(checks.one_of("dtype", dtype, INTEGER_DTYPES))
        scales, zeros = (
            checks.finite_floats("scale", scale),
            checks.numbers("zero_point", zero_point),
        )
        if scales.ndim > 1 or not scales.size:
            raise invalid("scale.shape", scales.shape, "one number or a list of them")
        if not _SCALES[0] <= scales.min() <= scales.max() <= _SCALES[1]:
            wrong = scales.min() if scales.min() < _SCALES[0] else scales.max()
            raise invalid("scale", float(wrong), "a positive number from 1e-37 to 1e33")
        if zeros.ndim > 1 or zeros.size not in (1, scales.size):
            raise invalid("zero_point.shape", zeros.shape, f"one number or [{scales.size}]")
        if zeros.dtype.kind == "f" or zeros.min() < limits.min or zeros.max() > limits.max:
            raise invalid("zero_point", zeros.tolist(), f"whole numbers that fit {dtype}")
        self._keep(
            scale=checks.frozen(scales.ravel(), np.float32),
            zero_point=checks.frozen(np.broadcast_to(zeros.ravel(), scales.size), np.int32),
            dtype=dtype,
            axis=checks.whole("axis", axis, -checks.MAX_RANK, checks.MAX_RANK - 1),
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,), count = inputs, self.scale.size
        if count > 1 and not (-len(shape) <= self.axis < len(shape) and shape[self.axis] == count):
            raise invalid("input.shape", shape, f"{count} along axis {self.axis}, as `scale` has")
        return shape

    def batched(self, batch: Batch) -> Op | None:
        return self if self.scale.size == 1 or batch.spares(self.axis) else None

    def _along(self, values: Array, rank: int) -> Array:
        shape = [-1 if axis == self.axis % rank else 1 for axis in range(rank)]
        return values.astype(np.float32).reshape(shape if values.size > 1 else ())

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,), limits = inputs, np.iinfo(self.dtype)
        rank = len(x.shape)
        scale, zero = self._along(self.scale, rank), self._along(self.zero_point, rank)
        grid = Grid(tuple(self.scale.tolist()), int(self.zero_point[0]) - limits.min)
        if limits.bits == 8 and grid.is_uniform:
            # A rearranged tensor is rounded as it lies, next to the task that makes it.
            source = x.base if x.access.is_permutation else graph.stored(x)
            rounded = graph.emit(Round, [source], source.shape, grid=grid)
            return rounded.seen(x.access) if x.access.is_permutation else rounded
        if limits.bits == 8 and rank == 4 and self.axis % 4 == 1 and not np.ptp(zero):
            return graph.emit(Round, [x, graph.constant(scale)], x.shape, grid=grid)
        steps = graph.apply("round", graph.apply("divide", x, graph.constant(scale)))
        steps = graph.apply("max", steps, graph.constant(np.asarray(limits.min - zero)))
        steps = graph.apply("min", steps, graph.constant(np.asarray(limits.max - zero)))
        return graph.apply("multiply", steps, graph.constant(scale))

    def reference(self, *inputs: Array) -> Array:
        (x,), limits = inputs, np.iinfo(self.dtype)
        scale, zero = self._along(self.scale, x.ndim), self._along(self.zero_point, x.ndim)
        steps = np.rint(x.astype(np.float32) / scale).clip(limits.min - zero, limits.max - zero)
        return np.asarray(steps * scale)
