"""Problems that move values without changing them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.ir.access import Access
from convserve.ir.problems.base import Problem
from convserve.ir.tensors import PLAIN, Form, Tensor


@dataclass(frozen=True, kw_only=True)
class Convert(Problem):
    """The same values in another form, or a copy in the same one."""

    mixes_forms = True
    takes_codes = True

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return reads[0]


@dataclass(frozen=True, kw_only=True)
class View(Problem):
    """The same bytes under another shape or form. No back end sees it."""

    takes_codes = True

    @property
    def is_view(self) -> bool:
        return self.src.dtype == self.dst.dtype

    @property
    def operations(self) -> int:
        return 0

    def in_forms(self, src: Form, dst: Form) -> "View":
        """Only row-major order survives every change of shape."""
        return super().in_forms(*(PLAIN._replace(dtype=it.dtype) for it in (src, dst)))

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        return reads[0].reshape(self.output_shape)


class Piece(NamedTuple):
    """A view of an input, and where in the output it goes. Their runs have the same lengths."""

    source: Access
    target: Access

    @property
    def lengths(self) -> list[int]:
        return [run.length for run in self.source.runs]

    @property
    def channels(self) -> tuple[int, int, int] | None:
        """If it moves a range of an image's channels: the first on each side, and how many."""
        source, target = self
        if len(source.base) != 4 or len(target.base) != 4 or source.runs != target.runs:
            return None
        count = math.prod(run.length for run in source.runs if run.axis == 1)
        shape = source.base[0], count, *source.base[2:]
        same = (target.base[0], *target.base[2:]) == (shape[0], *shape[2:])
        if not same or source.runs != Access.whole(shape).runs:
            return None
        return source.starts[1], target.starts[1], count


@dataclass(frozen=True, kw_only=True)
class StridedCopy(Problem):
    """Slices, transposes, repeats, pads and joins: one piece from each input."""

    pieces: tuple[Piece, ...]
    fill: float | None = None  # for what the pieces leave out; None if they leave nothing

    mixes_forms = True
    takes_codes = True

    @property
    def moved_bytes(self) -> int:
        pairs = zip(self.pieces, self.reads, strict=True)
        read = sum(math.prod(piece.lengths) * tensor.form.itemsize for piece, tensor in pairs)
        return read + self.writes.own_bytes

    @property
    def is_view(self) -> bool:
        x, y = self.reads[0], self.writes
        if len(self.pieces) > 1 or self.fill is not None or x.form.dtype != y.form.dtype:
            return False
        if x.nbytes != y.nbytes or math.prod(x.shape) != math.prod(y.shape):
            return False
        if x.form.is_blocked or y.form.is_blocked:
            if x.form != y.form or x.shape[:2] != y.shape[:2]:
                return False
            x, y = Tensor(x.shape), Tensor(y.shape)
        return self.pieces[0].source.walk(x) == self.pieces[0].target.walk(y)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        y = np.full(self.output_shape, self.fill or 0, reads[0].dtype)
        for piece, x in zip(self.pieces, reads, strict=True):
            piece.target.of(y)[...] = piece.source.of(x)
        return y
