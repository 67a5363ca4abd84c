"""How a tensor lies in a device's memory."""

import math
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Shape

# "nchw" is row-major at any rank. The other layouts are for four axes only.
# Blocked ones are [image][channel block][row][column][lane], and their spare lanes hold zero.
CHANNEL_BLOCKS = {"nc4hw4": 4, "nc8hw8": 8, "nc16hw16": 16}
WIRE_DTYPES = ("float32", "float16", "uint8", "uint16")


def ceil_div(count: int, block: int) -> int:
    return -(-count // block)


def round_up(count: int, block: int) -> int:
    return ceil_div(count, block) * block


class Form(NamedTuple):
    layout: str = "nchw"
    dtype: str = "float32"

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def stored_shape(self, shape: Shape) -> Shape:
        """The row-major shape in memory of a tensor whose logical shape is NCHW."""
        if self.layout == "nchw":
            return shape
        batch, channels, height, width = shape
        if self.layout == "nhwc":
            return batch, height, width, channels
        lanes = CHANNEL_BLOCKS[self.layout]
        return batch, ceil_div(channels, lanes), height, width, lanes

    def nbytes(self, shape: Shape) -> int:
        return math.prod(self.stored_shape(shape)) * self.itemsize

    def same_bytes(self, other: "Form", shape: Shape) -> bool:
        """Whether a tensor of this shape lies alike in both forms."""
        if self.dtype != other.dtype or self.nbytes(shape) != other.nbytes(shape):
            return False
        if self.layout == other.layout:
            return True
        unpadded = self.nbytes(shape) == math.prod(shape) * self.itemsize
        return unpadded and (shape[1] == 1 or shape[2] * shape[3] == 1)

    def arrange(self, array: Array) -> Array:
        """An NCHW host array in this form. For constants and checks, never for a call."""
        if self.layout == "nhwc":
            array = array.transpose(0, 2, 3, 1)
        elif self.layout != "nchw":
            batch, blocks, height, width, lanes = self.stored_shape(array.shape)
            array = np.pad(array, [(0, 0), (0, blocks * lanes - array.shape[1]), (0, 0), (0, 0)])
            array = array.reshape(batch, blocks, lanes, height, width).transpose(0, 1, 3, 4, 2)
        return np.asarray(array, dtype=self.dtype, order="C")

    def restore(self, stored: Array, shape: Shape) -> Array:
        """The inverse of `arrange`."""
        if self.layout == "nchw":
            return stored
        if self.layout == "nhwc":
            return stored.transpose(0, 3, 1, 2)
        return stored.transpose(0, 1, 4, 2, 3).reshape(shape[0], -1, *shape[2:])[:, : shape[1]]


PLAIN = Form()


class Tensor(NamedTuple):
    shape: Shape  # logical, so NCHW whatever the layout
    form: Form = PLAIN

    @property
    def stored_shape(self) -> Shape:
        return self.form.stored_shape(self.shape)

    @property
    def nbytes(self) -> int:
        return self.form.nbytes(self.shape)


def aligned_bytes(nbytes: int) -> Array:
    """Uninitialised host memory that starts on a cache line."""
    block = np.empty(nbytes + 63, np.uint8)
    return block[-block.ctypes.data % 64 :][:nbytes]
