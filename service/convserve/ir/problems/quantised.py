"""Problems on 8-bit codes. Their zero points and scales are among their constants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem
from convserve.ir.problems.matmul import MatMul
from convserve.ir.problems.pool import Pool
from convserve.ir.problems.resize import Resize
from convserve.ir.problems.window import Windowed
from convserve.ir.quantisation import CODES, Grid, saturated
from convserve.ir.tensors import Form, Tensor


@dataclass(frozen=True, kw_only=True)
class Round(Problem):
    """Real numbers, each moved to the nearest level of a grid. No back end sees it.

    A grid with a scale for each channel has those as a second operand.
    """

    grid: Grid

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        zero = self.grid.zero
        scale = reads[1].astype(np.float32) if len(reads) > 1 else self.grid.scale[0]
        codes = saturated(reads[0].astype(np.float32) / scale, zero)
        return np.asarray((codes.astype(np.float32) - zero) * scale)


class Coding(NamedTuple):
    """The last three constants of each problem below."""

    zeros: Array  # int32: of the first input, the second, and the result
    factors: Array  # float32, one for each input: its step in steps of the result
    table: Array  # uint8 [256]: what each code of the result is replaced by, if it is `mapped`

    @classmethod
    def of(
        cls,
        zeros: Sequence[int] = (0, 0, 0),
        factors: Sequence[float] = (1, 1),
        table: Array = CODES,
    ) -> "Coding":
        return cls(np.array(zeros, np.int32), np.array(factors, np.float32), table)

    def centred(self, codes: Array, position: int = 0) -> Array:
        return np.asarray(codes.astype(np.float32) - np.float32(self.zeros[position]))

    def result(self, steps: Array) -> Array:
        return np.asarray(self.table[saturated(steps, int(self.zeros[2]))])


@dataclass(frozen=True, kw_only=True)
class Coded(Problem):
    mapped: bool = False

    takes_codes = True

    def sample_constants(self) -> list[Array]:
        table = np.random.default_rng(2).permutation(CODES) if self.mapped else CODES
        return [*Coding.of((93, 140, 117), self._sample_factors(), table)]

    def _sample_factors(self) -> tuple[float, float]:
        return 0.75, -0.4375


@dataclass(frozen=True, kw_only=True)
class Lookup(Coded):
    """Any function of one tensor of codes."""

    mapped: bool = True

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return np.asarray(Coding(*constants).table[reads[0]])


@dataclass(frozen=True, kw_only=True)
class Combine(Coded):
    """The sum or the product of two tensors of codes. The second may be one value a channel.

    A product uses the first factor alone.
    """

    multiply: bool = False

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        coding = Coding(*constants)
        (a, b), (first, second) = map(coding.centred, reads, (0, 1)), coding.factors
        return coding.result(a * b * first if self.multiply else a * first + b * second)

    def _sample_factors(self) -> tuple[float, float]:
        return (1 / 64, 1) if self.multiply else super()._sample_factors()


@dataclass(frozen=True, kw_only=True)
class QuantisedPool(Coded, Pool):
    """A max keeps its input's grid."""

    @property
    def step_tolerance(self) -> int:
        return int(self.kind != "max")

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        if self.kind == "max":
            return super().reference([reads[0].astype(float)], ()).clip(0)
        coding = Coding(*constants)
        steps = super().reference([coding.centred(reads[0]).astype(float)], ())
        return coding.result(steps * coding.factors[0])


@dataclass(frozen=True, kw_only=True)
class QuantisedResize(Coded, Resize):
    """Bilinear, or nearest, which keeps its input's grid."""

    @property
    def step_tolerance(self) -> int:
        return int(self.bilinear)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        tables, coding = constants[:4], Coding(*constants[4:])
        if not self.bilinear:
            return super().reference(reads, tables)
        steps = super().reference([coding.centred(reads[0])], tables)
        return coding.result(steps * coding.factors[0])

    def sample_constants(self) -> list[Array]:
        return [*Resize.sample_constants(self), *super().sample_constants()]


@dataclass(frozen=True, kw_only=True)
class QuantisedMatMul(Coded, MatMul):
    """The exact sums times the first factor, as real numbers or as steps of a grid."""

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        coding = Coding(*constants)
        a, b = self.matrices([coding.centred(it, at).astype(float) for at, it in enumerate(reads)])
        scaled: Array = (a @ b).astype(np.float32) * coding.factors[0]
        return coding.result(scaled) if self.writes.quantisation else scaled

    def _sample_factors(self) -> tuple[float, float]:
        return 1 / 200 / math.sqrt(self.sizes[1]), 1


class Scaling(NamedTuple):
    """A quantised convolution's constants, before its Coding."""

    weight: Array  # int8 [out, in/groups, kh, kw]
    weight_zero: Array  # int8 [out]
    bias: Array  # int32 [out]
    multiplier: Array  # float32 [out]
    offset: Array  # float32 [out]: as much of the bias as `bias` cannot hold

    @property
    def centred_weight(self) -> Array:
        return np.asarray(self.weight - self.weight_zero.astype(np.int16).reshape(-1, 1, 1, 1))


SHORT_GAIN = 2**18 - 1  # then sums stay under 2^25 for inputs within 128 of zero
SMALL_SUM = 2**22
FEW_STEPS = 32000  # of a scaled sum, which with a zero point then fits 16 bits
MOST_STEPS = 2**30


@dataclass(frozen=True, kw_only=True)
class QuantisedConvolve(Coded, Windowed):
    """`float32(sum + bias) * multiplier + offset`, as real numbers or as steps of a grid.

    The sum is of codes and weights, each less its zero point, and is exact.
    """

    padding_mode: str = "zeros"
    groups: int = 1
    asymmetric: bool = False  # whether a weight's zero point is not 0
    plain: bool = True  # whether it writes codes, with no offsets and under MOST_STEPS
    short_sums: bool = False  # whether no filter's magnitudes add up to more than SHORT_GAIN
    small_sums: bool = False  # whether sums and bias stay under SMALL_SUM, and FEW_STEPS
    cold_weights: bool = False

    @property
    def in_channels(self) -> int:
        return self.input_shape[1]

    @property
    def out_channels(self) -> int:
        return self.output_shape[1]

    @property
    def fan_in(self) -> int:
        return self.in_channels // self.groups * math.prod(self.kernel)

    @property
    def operations(self) -> int:
        return 2 * math.prod(self.output_shape) * self.fan_in

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.in_channels == self.out_channels

    def flattened(self) -> "QuantisedConvolve":
        """A pointwise layer's images as one long row. They must be nhwc, or only one."""
        if not self.kernel == self.stride == (1, 1) or any(self.pads):
            return self
        images, _, height, width = self.input_shape
        joined = images if self.src.layout == self.dst.layout == "nhwc" else 1
        x, y = (
            it._replace(shape=(images // joined, it.shape[1], 1, joined * height * width))
            for it in (self.reads[0], self.writes)
        )
        return replace(self, reads=(x,), writes=y)

    def with_real_result(self) -> "QuantisedConvolve":
        writes = Tensor(self.output_shape, Form(self.dst.layout))
        return replace(self, writes=writes, plain=False, mapped=False)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        scaling, coding = Scaling(*constants[:5]), Coding(*constants[5:])
        x, weight = coding.centred(reads[0]), scaling.centred_weight
        filters = weight.reshape(self.groups, -1, *weight.shape[1:])
        pixels = math.prod(self.output_shape[2:])
        sums = np.zeros((len(x), *filters.shape[:2], pixels))  # float64 holds them exactly
        for i, j, values in self.under_taps(x, self.padding_mode):
            taps, under = (
                filters[..., i, j].astype(float),
                values.reshape(*sums.shape[:2], -1, pixels),
            )
            sums += taps * under if taps.shape[2] == 1 else taps @ under
        bias, multiplier, offset = (it.reshape(-1, 1, 1) for it in scaling[2:])
        total = (sums.reshape(self.output_shape) + bias).astype(np.float32)
        scaled: Array = total * multiplier + offset
        return coding.result(scaled) if self.writes.quantisation else scaled

    def sample_constants(self) -> list[Array]:
        random, count = np.random.default_rng(1), self.out_channels
        most = min(128, SHORT_GAIN // self.fan_in) if self.short_sums else 128
        shape = count, self.in_channels // self.groups, *self.kernel
        spread = 5000 * math.sqrt(self.fan_in)
        scaling = Scaling(
            random.integers(-most, most, shape, np.int8),
            random.integers(-128, 128, count, np.int8) * np.int8(self.asymmetric),
            (random.standard_normal(count) * spread).astype(np.int32),
            (random.uniform(10, 40, count) / spread).astype(np.float32),
            random.standard_normal(count, np.float32) * (not self.plain),
        )
        return [*scaling, *super().sample_constants()]
