"""Filters for pictures and signals, on arrays as OpenCV and SciPy hold them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve import checks
from convserve.checks import Array, FloatArray, Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.builder import Builder, Operand, digest
from convserve.ir.constants import Constants
from convserve.ir.problems import Convolve, Pool
from convserve.ir.problems.window import BORDERS, Pads
from convserve.ir.structure import Structure, structure_of
from convserve.ir.tensors import REAL_DTYPES
from convserve.ops.base import Batch, Op
from convserve.ops.filter_axes import Axes, axes_for
from convserve.ops.filter_blocks import in_blocks

KINDS = ("linear", "magnitude", "max", "min")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Filter(Op):
    """Correlates each channel of [height, width], [height, width, channels] or [samples].

    The result has the input's shape and, without `dtype`, its type. `anchor` is the tap over each
    pixel, as OpenCV's (x, y), and `offset` is added to the result. `flip=True` gives convolution.
    `kind` may be "magnitude", the length of the gradient that a kernel and its transpose give,
    or a window's "max" or "min".
    """

    tag = "filter"

    kernel: FloatArray
    border: str
    anchor: tuple[int, ...]
    offset: float
    flip: bool
    kind: str
    dtype: str | None

    def __init__(
        self,
        kernel: ArrayLike,
        border: str = "reflect",
        *,
        anchor: int | Sequence[int] | None = None,
        offset: float = 0.0,
        flip: bool = False,
        kind: str = "linear",
        dtype: DTypeLike | None = None,
    ) -> None:
        taps = checks.finite_floats("kernel", checks.numbers("kernel", kernel, "fiub") + 0.0)
        if taps.ndim not in (1, 2) or not taps.size:
            raise invalid("kernel.shape", taps.shape, "[taps] or [height, width], none empty")
        self._keep(
            kernel=taps,
            border=checks.one_of("border", border, BORDERS),
            anchor=_checked_anchor(anchor, taps.shape),
            offset=checks.real("offset", offset),
            flip=checks.flag("flip", flip),
            kind=checks.one_of("kind", kind, KINDS),
            dtype=None if dtype is None else checks.dtype_name("dtype", dtype, REAL_DTYPES),
        )
        if kind == "magnitude" and taps.shape != (len(taps), len(taps)):
            raise invalid("kernel.shape", taps.shape, "a square, such as Sobel's, for a magnitude")
        if kind in ("max", "min"):
            if (taps != 1).any():
                raise InvalidArgument(f"a {kind} takes a whole rectangle, so a kernel of ones.")
            if border in ("zeros", "circular"):
                raise invalid("border", border, f"the default: a {kind} leaves out what is outside")

    def axes(self, shape: Shape) -> Axes:
        return axes_for(shape, self.kernel.shape)

    def output_shape(self, *inputs: Shape) -> Shape:
        self.axes(inputs[0])
        return inputs[0]

    def batched(self, batch: Batch) -> Op | None:
        return self if len(batch.inputs[0]) == 4 else None

    def stream(self, run: Callable[[Array], Any], blocks: Iterable[ArrayLike]) -> Iterator[Array]:
        """Filters a long signal, or a picture's rows, as the blocks of its first axis arrive.

        `run` applies this filter to one array, in process or through a client. The pieces join up
        to what one call would give.
        """
        if self.border == "circular":
            raise InvalidArgument("a circular border needs the whole signal, so it cannot stream.")
        return in_blocks(run, blocks, self._reach)

    def _reach(self, shape: Shape) -> Pair:
        """How many samples of the first axis a window has before and after its own."""
        if len(shape) > 3 or (self.kernel.ndim == 1 and len(shape) > 1):
            expected = "[samples], or with a 2-D kernel such as taps[:, None], a block of rows"
            raise invalid("a block's shape", shape, expected)
        axis = int(len(shape) == 1 and self.kernel.shape[0] == 1 and self.kernel.ndim == 2)
        before = self.anchor[::-1][axis]
        return before, self.kernel.shape[axis] - 1 - before

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        axes = self.axes(inputs[0].shape)
        x = axes.to_image(graph, inputs[0])
        kernel, pads = axes.kernel, self._pads(axes.kernel)
        if self.kind == "linear":
            return axes.from_image(graph, self._correlate(graph, x, kernel, False, self.offset))
        if self.kind == "magnitude":
            parts = [self._correlate(graph, x, kernel, it, 0.0) for it in (False, True)]
            squares = (graph.apply("multiply", it, it) for it in parts)
            y = graph.apply("sqrt", graph.apply("add", *squares))
        else:
            y = graph.emit(Pool, [x], x.shape, kind=self.kind, kernel=kernel, pads=pads)
        return axes.from_image(graph, graph.apply("add", y, self.offset))

    def _pads(self, kernel: Pair) -> Pads:
        """For the kernel in this shape. If that is not its own, it has only one long axis."""
        if kernel == self.kernel.shape:
            left, top = self.anchor
        else:
            top, left = (max(self.anchor) * (taps > 1) for taps in kernel)
        return top, left, kernel[0] - 1 - top, kernel[1] - 1 - left

    def _correlate(
        self, graph: Builder, x: Operand, kernel: Pair, transposed: bool, offset: float
    ) -> Operand:
        channels, weight = x.shape[1], self._weight(kernel, transposed)
        if (kernel, transposed) not in self._structures:
            self._structures[kernel, transposed] = structure_of(weight, np.array([offset]))
        constants = Constants(
            (self._digest, self.flip, kernel, transposed, offset, channels),
            4 * channels * (weight.size + 1),
            lambda: [weight.repeat(channels, 0), np.full(channels, offset, np.float32)],
        )
        return graph.emit(
            Convolve,
            [x],
            x.shape,
            constants=constants,
            kernel=kernel,
            pads=self._pads(kernel),
            padding_mode=self.border if weight.size > 1 else "zeros",
            groups=channels,
            precision=graph.precision if graph.precision == "fp32-strict" else "fp32",
            structure=self._structures[kernel, transposed],
        )

    def _weight(self, kernel: Pair, transposed: bool) -> FloatArray:
        taps = np.flip(self.kernel) if self.flip else self.kernel
        return (taps.T if transposed else taps).reshape(1, 1, *kernel)

    @cached_property
    def _structures(self) -> dict[tuple[Pair, bool], Structure]:
        return {}

    @cached_property
    def _digest(self) -> object:
        return digest(self.kernel)

    def __repr__(self) -> str:
        return (
            f"Filter(kernel={list(self.kernel.shape)}, border={self.border!r}, kind={self.kind!r})"
        )


def _checked_anchor(anchor: object, kernel: Shape) -> tuple[int, ...]:
    """From the last axis to the first, as in OpenCV, where -1 also stands for the middle."""
    given = (-1,) * len(kernel) if anchor is None else checks.one_or_more("anchor", anchor)
    pairs = list(zip(given, kernel[::-1], strict=False))
    if len(given) != len(kernel) or not all(-1 <= at < taps for at, taps in pairs):
        last = ", ".join(str(taps - 1) for taps in kernel[::-1])
        expected = f"(x, y), up to ({last})" if len(kernel) == 2 else f"a tap, up to {last}"
        raise invalid("anchor", anchor, expected)
    return tuple(taps // 2 if at < 0 else at for at, taps in pairs)
