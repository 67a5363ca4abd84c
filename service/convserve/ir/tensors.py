"""How a tensor lies in a device's memory."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from convserve.checks import Array, Shape

# "nchw" is row-major at any rank. The other layouts are for four axes only.
# Blocked ones are [image][channel block][row][column][lane], and their spare lanes hold zero.
CHANNEL_BLOCKS = {"nc4hw4": 4, "nc8hw8": 8, "nc16hw16": 16}
# Ways to store real numbers. Writing a whole-number one rounds to nearest even and saturates, and a
# NaN becomes 0.
REAL_DTYPES = ("float32", "float16", "uint8", "uint16", "int16")
# Indices, counts and masks. A tensor keeps such a type in every form.
EXACT_DTYPES = ("int32", "int64", "bool")
_ITEMSIZES = {name: np.dtype(name).itemsize for name in (*REAL_DTYPES, *EXACT_DTYPES, "int8")}


def ceil_div(count: int, block: int) -> int:
    return -(-count // block)


def round_up(count: int, block: int) -> int:
    return ceil_div(count, block) * block


class Form(NamedTuple):
    layout: str = "nchw"
    dtype: str = "float32"
    # For nhwc, if not 0: its pixels lie this many items apart, among a wider tensor's channels.
    pitch: int = 0

    @property
    def itemsize(self) -> int:
        return _ITEMSIZES[self.dtype]

    @property
    def is_blocked(self) -> bool:
        return self.layout in CHANNEL_BLOCKS

    def stored_shape(self, shape: Shape) -> Shape:
        """The row-major shape in memory of a tensor whose logical shape is NCHW."""
        if self.layout == "nchw":
            return shape
        batch, channels, height, width = shape
        if self.layout == "nhwc":
            return batch, height, width, self.pitch or channels
        lanes = CHANNEL_BLOCKS[self.layout]
        return batch, ceil_div(channels, lanes), height, width, lanes

    def nbytes(self, shape: Shape) -> int:
        return math.prod(self.stored_shape(shape)) * self.itemsize

    def same_bytes(self, other: "Form", shape: Shape) -> bool:
        """Whether a tensor of this shape lies alike in both forms."""
        if self.dtype != other.dtype or self.nbytes(shape) != other.nbytes(shape):
            return False
        if self.layout == other.layout:
            return self.pitch == other.pitch
        unpadded = self.nbytes(shape) == math.prod(shape) * self.itemsize
        return unpadded and (shape[1] == 1 or shape[2] * shape[3] == 1)

    def arrange(self, array: Array) -> Array:
        """An NCHW host array in this form. For constants and checks, never for a call."""
        if self.layout == "nhwc":
            array = array.transpose(0, 2, 3, 1)
            if self.pitch:
                array = np.pad(array, [(0, 0)] * 3 + [(0, self.pitch - array.shape[3])])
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
            return stored.transpose(0, 3, 1, 2)[:, : shape[1]]
        return stored.transpose(0, 1, 4, 2, 3).reshape(shape[0], -1, *shape[2:])[:, : shape[1]]


PLAIN = Form()


class Quantisation(NamedTuple):
    """Marks stored integers that stand for `(value - zero_point) * scale`.

    The scales and zero points are among a task's constants, so that problems that differ only in
    them share their tuning.
    """

    axis: int | None = None  # along which they vary, if they do


class Tensor(NamedTuple):
    shape: Shape  # logical, so NCHW whatever the layout
    form: Form = PLAIN
    quantisation: Quantisation | None = None

    @property
    def is_real(self) -> bool:
        """Whether it holds plain real numbers, which may be stored in any of REAL_DTYPES."""
        return self.form.dtype in REAL_DTYPES and self.quantisation is None

    def in_form(self, form: Form) -> "Tensor":
        """In as much of that form as applies to it."""
        if self.form.dtype in EXACT_DTYPES:
            return self
        if len(self.shape) != 4:
            form = Form(dtype=form.dtype)
        if self.quantisation:
            # A block's spare lanes hold zero, which is not the code of zero.
            form = Form("nhwc" if form.is_blocked else form.layout, self.form.dtype, form.pitch)
        return Tensor(self.shape, form, self.quantisation)

    @property
    def strides(self) -> tuple[int, ...]:
        """In items, for each logical axis of an unblocked form."""
        steps, step = [], 1
        for length in reversed(self.stored_shape):
            steps.append(step)
            step *= length
        return (steps[3], 1, steps[2], steps[1]) if self.form.layout == "nhwc" else (*steps[::-1],)

    @property
    def stored_shape(self) -> Shape:
        return self.form.stored_shape(self.shape)

    @property
    def nbytes(self) -> int:
        return self.form.nbytes(self.shape)

    @property
    def own_bytes(self) -> int:
        """Without the other channels that a pitch steps over."""
        return self.form._replace(pitch=0).nbytes(self.shape) if self.form.pitch else self.nbytes


def stored_as(values: Array, dtype: str) -> Array:
    """As a kernel would store them."""
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype) if dtype in EXACT_DTYPES else rounded_to(values, dtype)


def rounded_to(values: Array, dtype: DTypeLike) -> Array:
    """Whole numbers round to nearest even and saturate, and a NaN becomes 0."""
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(np.dtype(dtype).name)
        largest = np.nextafter(limits.max + 0.5, 0)  # 64 bits have none that a float holds exactly
        values = np.rint(np.clip(np.nan_to_num(values), np.float64(limits.min), largest))
    return np.asarray(values, dtype)


def aligned_bytes(nbytes: int) -> Array:
    """Uninitialised host memory that starts on a cache line."""
    block = np.empty(nbytes + 63, np.uint8)
    return block[-block.ctypes.data % 64 :][:nbytes]
