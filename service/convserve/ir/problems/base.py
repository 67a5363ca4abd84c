"""What every problem has: typed operands, a meaning in NumPy, and data to try it on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from convserve.checks import Array, Shape
from convserve.ir.tensors import Form, Tensor


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """Reads some tensors and writes all of one.

    It is hashable and holds no weights, so equal problems share their tuning.
    """

    reads: tuple[Tensor, ...]
    writes: Tensor
    # Whether every step may round to half precision; engine/lower/half_work.py decides.
    in_half: bool = False

    # Whether planning may leave each operand in the form in which it finds it.
    mixes_forms: ClassVar[bool] = False
    # The largest error of a kernel, as a share of the largest result.
    tolerance: ClassVar[float] = 1e-5
    # Whether it has a meaning for quantised tensors. Unless it says more, codes are plain numbers.
    takes_codes: ClassVar[bool] = False

    @property
    def step_tolerance(self) -> int:
        """How far a kernel's codes may be from the reference's."""
        return 0

    @property
    def input_shape(self) -> Shape:
        return self.reads[0].shape

    @property
    def output_shape(self) -> Shape:
        return self.writes.shape

    @property
    def src(self) -> Form:
        return self.reads[0].form

    @property
    def dst(self) -> Form:
        return self.writes.form

    @property
    def operations(self) -> int:
        return math.prod(self.output_shape)

    @property
    def moved_bytes(self) -> int:
        return sum(tensor.own_bytes for tensor in (*self.reads, self.writes))

    @property
    def is_view(self) -> bool:
        """Whether it would write the bytes that it reads, and so needs no launch."""
        return False

    def reads_in(self, src: Form, dst: Form) -> tuple[Tensor, ...]:
        """Its operands when its main input is in `src` and its output in `dst`."""
        return tuple(tensor.in_form(src) for tensor in self.reads)

    def in_forms(self, src: Form, dst: Form) -> Self:
        return replace(self, reads=self.reads_in(src, dst), writes=self.writes.in_form(dst))

    @abstractmethod
    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        """Slow, plain and independent of the kernels. Call it through `ir.reference.solve`."""

    def sample_reads(self) -> list[Array]:
        """Seeded NCHW values for its operands: the accuracy contract's standard data."""
        random = np.random.default_rng(0)
        return [sample(tensor, random) for tensor in self.reads]

    def sample_constants(self) -> list[Array]:
        return []


def sample(tensor: Tensor, random: "np.random.Generator") -> Array:
    shape, dtype = tensor.shape, tensor.form.dtype
    if dtype.startswith("float"):
        return np.asarray(random.standard_normal(shape, np.float32))
    low, high = {"bool": (0, 2), "int32": (-99, 99), "int64": (-99, 99)}.get(dtype, (0, 256))
    return np.asarray(random.integers(low, high, shape)).astype(dtype)
