"""Real numbers on an 8-bit grid. Tensors hold its codes, 0 to 255, whatever a file's signs."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convserve.checks import Array, Shape
from convserve.ir.tensors import Form, Quantisation, Tensor

CODES = np.arange(256, dtype=np.uint8)  # also the table that changes nothing


class Grid(NamedTuple):
    """A code stands for `(code - zero) * scale`."""

    scales: tuple[float, ...]  # one, or one for each channel of an image
    zero: int

    @property
    def is_uniform(self) -> bool:
        return len(self.scales) == 1

    @property
    def scale(self) -> Array:
        return np.array(self.scales, np.float32)

    @property
    def levels(self) -> Array:
        """What each code of a uniform grid stands for."""
        return (CODES.astype(np.float32) - self.zero) * self.scale

    def codes(self, values: ArrayLike) -> Array:
        with np.errstate(over="ignore"):
            return saturated(np.asarray(values, np.float32) / self.scale, self.zero)


def saturated(steps: Array, zero: int) -> Array:
    """The codes that lie this far from a zero point. Ties go to even, and a NaN to code 0."""
    return np.asarray(np.nan_to_num(np.rint(steps) + zero).clip(0, 255), np.uint8)


def coded(shape: Shape) -> Tensor:
    return Tensor(shape, Form(dtype="uint8"), Quantisation())


@dataclass(frozen=True, eq=False)
class IntegerFilters:
    """A convolution's weights as `(weight - zero) * scale`, with one of each for an output."""

    key: Hashable
    weight: Array  # int8
    zero: Array  # int8
    scale: Array
    bias: Array  # real

    @cached_property
    def gains(self) -> Array:
        """Each filter's sum of magnitudes, which bounds its sums."""
        centred = self.weight.reshape(len(self.weight), -1) - self.zero[:, None].astype(np.int16)
        return np.asarray(np.abs(centred).sum(axis=1, dtype=np.int64))
