"""Products of computed matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convserve.checks import Array
from convserve.ir.access import Access
from convserve.ir.problems.base import Problem
from convserve.ir.problems.lines import softmax
from convserve.ir.tensors import Tensor


class Matrices(NamedTuple):
    """Where a batch of matrices lies, in items."""

    first: int
    batch: tuple[tuple[int, int], ...]  # each loop's length and stride, the outermost first
    row: int
    column: int

    @classmethod
    def of(cls, view: Access, tensor: Tensor) -> "Matrices | None":
        """None unless rows and columns are each a fixed distance apart."""
        if tensor.form.is_blocked:
            return None
        first, strides = view.walk(tensor)
        steps = iter(strides)
        *batch, rows, columns = ([(run.length, next(steps)) for run in runs] for runs in view.axes)
        rows, columns = _joined(rows), _joined(columns)
        if len(rows) > 1 or len(columns) > 1:
            return None
        row, column = (it[0][1] if it else 1 for it in (rows, columns))
        return cls(first, tuple(_joined([loop for it in batch for loop in it])), row, column)


def _joined(loops: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for length, stride in loops:
        if joined and joined[-1][1] == length * stride:
            length *= joined.pop()[0]
        joined.append((length, stride))
    return joined


@dataclass(frozen=True, kw_only=True)
class Products(Problem):
    """Reads each operand through a view [batch..., rows, columns]. All have one batch shape."""

    views: tuple[Access, ...]
    scale: float = 1.0  # on the first product

    mixes_forms = True

    @property
    def operands(self) -> list[Matrices] | None:
        """Those that it reads and then the output, if all lie as matrices."""
        views = *self.views, Access.whole(self.output_shape)
        found = list(filter(None, map(Matrices.of, views, (*self.reads, self.writes))))
        return found if len(found) == len(views) else None

    @property
    def batch(self) -> int:
        return math.prod(self.output_shape[:-2])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The first product's rows, depth and columns."""
        rows, depth = self.views[0].shape[-2:]
        return rows, depth, self.views[1].shape[-1]

    @property
    def moved_bytes(self) -> int:
        pairs = zip(self.views, self.reads, strict=True)
        read = sum(math.prod(it.compacted().shape) * of.form.itemsize for it, of in pairs)
        return read + self.writes.own_bytes

    def matrices(self, reads: Sequence[Array]) -> list[Array]:
        return [view.of(x).reshape(view.shape) for view, x in zip(self.views, reads, strict=True)]


@dataclass(frozen=True, kw_only=True)
class MatMul(Products):
    """scale * a @ b."""

    @property
    def operations(self) -> int:
        return 2 * self.batch * math.prod(self.sizes)

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        a, b = self.matrices(reads)
        product: Array = a @ b
        return self.scale * product


@dataclass(frozen=True, kw_only=True)
class Attention(Products):
    """softmax(scale * queries @ keys + bias) @ values. It reads them in that order, a bias last."""

    @property
    def operations(self) -> int:
        rows, depth, keys = self.sizes
        return 2 * self.batch * rows * keys * (depth + self.output_shape[-1])

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        queries, keys, values, *bias = self.matrices(reads)
        return softmax(self.scale * (queries @ keys) + sum(bias), -1) @ values
