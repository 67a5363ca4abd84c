"""Convolution in two dimensions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convserve.checks import Array, Shape
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems.base import sample
from convserve.ir.problems.window import Windowed
from convserve.ir.structure import NO_STRUCTURE, Structure
from convserve.ir.tensors import Form, Tensor

SAMPLE_IMAGES = 3  # a longer batch repeats them, to keep the reference quick
# Past this many taps the reference would take seconds, so it transforms whole images in float64,
# unless a value is large enough to drown the others.
_MOST_TAPS, _LARGEST = 1000, 1e6


@dataclass(frozen=True, kw_only=True)
class Convolve(Windowed):
    """activation(correlation + bias + residual).

    Constants: float32 weight [out, in/groups, kh, kw] and bias [out], which is never missing.
    Reads the input; then the residual, if there is one; then a weight and a bias, if those come
    with the call in place of the constants.
    """

    padding_mode: str = "zeros"  # always "zeros" when nothing is padded
    groups: int = 1
    activation: Activation = IDENTITY
    precision: str = "fp32"
    structure: Structure = NO_STRUCTURE
    cold_weights: bool = False  # other layers' weights push its own out of the caches

    @property
    def residual(self) -> bool:
        return len(self.reads) % 2 == 0

    @property
    def call_weights(self) -> bool:
        return len(self.reads) > 2

    def with_residual(self) -> "Convolve":
        rest = self.reads[1 + self.residual :]
        return replace(self, reads=(self.reads[0], self.writes, *rest))

    def with_call_weights(self) -> "Convolve":
        weights = Tensor(self.weight_shape), Tensor((self.out_channels,))
        return replace(
            self, reads=(*self.reads[: 1 + self.residual], *weights), structure=NO_STRUCTURE
        )

    def with_shapes(self, given: Shape, result: Shape) -> "Convolve":
        x, *rest = self.reads
        if self.residual:
            rest[0] = rest[0]._replace(shape=result)
        reads = x._replace(shape=given), *rest
        return replace(self, reads=reads, writes=self.writes._replace(shape=result))

    def reads_in(self, src: Form, dst: Form) -> tuple[Tensor, ...]:
        """A residual lies as the output does, and a call's weights are plain."""
        x, *rest = self.reads
        if self.residual:
            rest[0] = rest[0].in_form(dst)
        return x.in_form(src), *rest

    @property
    def in_channels(self) -> int:
        return self.input_shape[1]

    @property
    def out_channels(self) -> int:
        return self.output_shape[1]

    @property
    def weight_shape(self) -> Shape:
        return self.out_channels, self.in_channels // self.groups, *self.kernel

    @property
    def fan_in(self) -> int:
        return self.in_channels // self.groups * self.kernel[0] * self.kernel[1]

    @property
    def operations(self) -> int:
        """Those of the direct algorithm, whichever one runs."""
        return 2 * math.prod(self.output_shape) * self.fan_in

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.stride == (1, 1) and not any(self.pads)

    def flattened(self) -> "Convolve":
        """A pointwise layer's image as one long row: longer runs, and only one partial tile."""
        if not self.is_pointwise:
            return self
        row = 1, math.prod(self.input_shape[2:])
        return self.with_shapes((*self.input_shape[:2], *row), (*self.output_shape[:2], *row))

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        """Of a batch of any length."""
        x, (weight, bias) = reads[0], reads[-2:] if self.call_weights else constants
        _, channels, height, width = self.output_shape
        filters = weight.reshape(self.groups, -1, *weight.shape[1:])
        large = math.prod(self.kernel) > _MOST_TAPS and np.abs(x).max() < _LARGEST
        sums = self._by_transform(x, filters) if large else self._by_taps(x, filters)
        y = sums.reshape(len(x), channels, height, width) + bias.reshape(-1, 1, 1)
        return self.activation(y + reads[1] if self.residual else y)

    def _by_taps(self, x: Array, filters: Array) -> Array:
        plane = math.prod(self.output_shape[2:])
        sums = np.zeros((len(x), *filters.shape[:2], plane))
        for i, j, values in self.under_taps(x, self.padding_mode):
            pixels = values.reshape(len(x), self.groups, -1, plane)
            taps = filters[..., i, j].astype(np.float64)
            sums += taps * pixels if taps.shape[2] == 1 else taps @ pixels
        return sums

    def _by_transform(self, x: Array, filters: Array) -> Array:
        padded = self.padded(x.astype(np.float64), self.padding_mode)
        size, (down, across) = padded.shape[2:], self.dilation
        spectra = np.fft.rfft2(padded).reshape(len(x), self.groups, -1, size[0], size[1] // 2 + 1)
        spread = np.zeros((*filters.shape[2:3], *size))
        sums = np.empty((len(x), *filters.shape[:2], *self.output_shape[2:]))
        for group, output in np.ndindex(filters.shape[:2]):
            spread[:, ::down, ::across][:, : self.kernel[0], : self.kernel[1]] = filters[
                group, output
            ]
            whole = np.fft.irfft2((spectra[:, group] * np.fft.rfft2(spread).conj()).sum(1), size)
            sums[:, group, output] = whole[
                :, self.pads[0] + self.positions(0, 0)[:, None], self.pads[1] + self.positions(1, 0)
            ]
        return sums

    def sample_reads(self) -> list[Array]:
        random, images = np.random.default_rng(0), min(self.input_shape[0], SAMPLE_IMAGES)
        tensors = self.reads[: 1 + self.residual]
        values = [sample(it._replace(shape=(images, *it.shape[1:])), random) for it in tensors]
        return [*values, *self._sample_filters()] if self.call_weights else values

    def sample_constants(self) -> list[Array]:
        return [] if self.call_weights else self._sample_filters()

    def _sample_filters(self) -> list[Array]:
        random = np.random.default_rng(1)
        weight = random.standard_normal(self.weight_shape, np.float32)
        bias = random.standard_normal(self.out_channels, np.float32)
        return [*self.structure.sample(weight, bias)]
