"""Transposed convolution, as ordinary convolutions whose results are interleaved."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, FloatArray, Pair, Shape
from convserve.errors import invalid
from convserve.ir.access import Access, Run, Span
from convserve.ir.builder import Builder, Operand
from convserve.ir.constants import Constants
from convserve.ir.problems import Convolve
from convserve.ir.problems.window import Pads
from convserve.ir.quantisation import IntegerFilters
from convserve.ops import window
from convserve.ops.conv_base import Filters, checked_weight, four_axes
from convserve.ops.weight_order import reordered
from convserve.ops.window import PaddingLike


class _Phase(NamedTuple):
    """The outputs `first`, `first + stride` and so on of one axis. They meet the same taps."""

    first: int
    taps: tuple[int, ...]  # in the order of the inputs that they read
    shift: int  # its output q reads inputs from q - shift on
    length: int


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ConvTranspose2d(Filters):
    """What ONNX `ConvTranspose` computes. `weight` is [in, out/groups, kh, kw].

    `weight_scale` and `weight_zero_point` are as a Conv2d's.
    """

    tag = "conv_transpose"

    output_padding: Pair

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: int | Sequence[int] = 1,
        dilation: int | Sequence[int] = 1,
        padding: PaddingLike = 0,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        activation: str = "none",
        weight_scale: ArrayLike | None = None,
        weight_zero_point: ArrayLike | None = None,
        weight_order: str = "iohw",
    ) -> None:
        array = reordered(four_axes(weight, "[in, out/groups, kh, kw]"), weight_order, "iohw")
        outputs = array.shape[1] * checks.whole("groups", groups, 1)
        self._keep(**checked_weight(array, outputs, weight_scale, weight_zero_point))
        self._keep_geometry(stride, dilation, padding, groups, activation)
        self._keep_bias(bias, self.out_channels)
        self._keep(output_padding=checks.pair("output_padding", output_padding, 0))

    @property
    def in_channels(self) -> int:
        return len(self.weight)

    @property
    def out_channels(self) -> int:
        return int(self.weight.shape[1]) * self.groups

    def float_weight(self) -> FloatArray:
        if self.weight_scale is None:
            return self.weight
        grouped = self.weight.reshape(self.groups, -1, *self.weight.shape[1:]).astype(np.float32)
        zero, scale = (
            it.reshape(self.groups, 1, -1, 1, 1) for it in (self._zero_points(), self.weight_scale)
        )
        return np.asarray((grouped - zero) * scale).reshape(self.weight.shape)

    def pads(self) -> Pads:
        """How much is cut from each side of the full result: (top, left, bottom, right)."""
        if not isinstance(self.padding, str):
            return self.padding
        reach = window.span(self.kernel, self.dilation)
        totals = [max(0, reach[i] + self.output_padding[i] - self.stride[i]) for i in (0, 1)]
        return window.share_out(totals, self.padding)

    def output_shape(self, *inputs: Shape) -> Shape:
        size = self._input_size(inputs[0], self.in_channels)
        reach, pads = window.span(self.kernel, self.dilation), self.pads()
        full = [(size[i] - 1) * self.stride[i] + reach[i] + self.output_padding[i] for i in (0, 1)]
        height, width = (full[i] - pads[i] - pads[i + 2] for i in (0, 1))
        if min(height, width) < 1:
            raise invalid("padding", pads, f"less than the {full[0]}x{full[1]} result")
        return inputs[0][0], self.out_channels, height, width

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        """No product is spent on the zeros between inputs, and no tensor outgrows the result."""
        (x,) = inputs
        shape = self.output_shape(x.shape)
        families = [self._families(axis, shape[2 + axis]) for axis in (0, 1)]
        parts = []
        if any(sum(map(len, families[i])) < min(self.stride[i], shape[2 + i]) for i in (0, 1)):
            bias = graph.constant(self.float_bias().reshape(-1, 1, 1))  # for phases with no tap
            parts.append(
                (graph.activate(self.function, bias).broadcast(shape), Access.whole(shape))
            )
        for rows, columns in itertools.product(*families):
            parts += self._placed(
                graph, self._convolve(graph, x, rows, columns), rows, columns, shape
            )
        return graph.assemble(shape, parts)

    def _families(self, axis: int, outputs: int) -> list[list[_Phase]]:
        """The phases of an axis. Those with as many taps share a convolution."""
        stride, pad = self.stride[axis], self.pads()[axis]
        taps: dict[int, list[int]] = {}
        for tap in reversed(range(self.kernel[axis])):
            taps.setdefault((tap * self.dilation[axis] - pad) % stride, []).append(tap)
        families: dict[int, list[_Phase]] = {}
        for first, own in sorted(taps.items()):
            if first < outputs:
                shift = (own[0] * self.dilation[axis] - pad) // stride
                phase = _Phase(first, tuple(own), shift, -((first - outputs) // stride))
                families.setdefault(len(own), []).append(phase)
        return list(families.values())

    def _convolve(self, graph: Builder, x: Operand, *phases: list[_Phase]) -> Operand:
        """Its channels are [group][row phase][column phase][channel in group]."""
        rows, columns = taps = [tuple(phase.taps for phase in family) for family in phases]
        kernel = len(rows[0]), len(columns[0])
        gaps, before, after, size = [], [], [], []
        for axis, family in enumerate(phases):
            spacing = self.dilation[axis] // math.gcd(self.dilation[axis], self.stride[axis])
            reach, length = (kernel[axis] - 1) * spacing, x.shape[2 + axis]
            gaps.append(spacing if kernel[axis] > 1 else 1)
            before.append(max(0, *(it.shift for it in family)))
            after.append(max(0, *(it.length - it.shift + reach - length for it in family)))
            size.append(before[-1] + length + after[-1] - reach)
        count = len(rows) * len(columns)

        key = self.weights_digest, self.groups, *taps

        def filters(weight: Array) -> Array:
            grouped = weight.reshape(self.groups, -1, *weight.shape[1:])
            picked = grouped.take(rows, 3).take(columns, 5).transpose(0, 3, 5, 2, 1, 4, 6)
            return np.ascontiguousarray(picked.reshape(self.out_channels * count, -1, *kernel))

        def each_phase(values: Array) -> Array:
            return np.tile(values.reshape(self.groups, -1), count).ravel()

        def integers() -> IntegerFilters:
            assert self.weight_scale is not None
            each = self._zero_points(), self.weight_scale, self.float_bias()
            return IntegerFilters(key, filters(self.weight), *map(each_phase, each))

        nbytes = 4 * count * math.prod((*self.weight.shape[:2], *kernel))
        return graph.emit(
            Convolve,
            [x],
            (x.shape[0], self.out_channels * count, *size),
            constants=Constants(
                key,
                nbytes,
                lambda: [filters(self.float_weight()), each_phase(self.float_bias())],
                None if self.weight_scale is None else integers,
            ),
            kernel=kernel,
            dilation=tuple(gaps),
            pads=(*before, *after),
            groups=self.groups,
            activation=self.function,
            precision=self.precision_in(graph),
        )

    def _placed(
        self, graph: Builder, y: Operand, rows: list[_Phase], columns: list[_Phase], shape: Shape
    ) -> Iterator[tuple[Operand, Access]]:
        """Each block of neighbouring phases in `y`, with its place in the result."""
        per_group = self.out_channels // self.groups
        y = graph.reshape(
            y, (shape[0], self.groups, len(rows), len(columns), per_group, *y.shape[2:])
        )
        for blocks in itertools.product(_blocks(rows), _blocks(columns)):
            part, near, far, starts = y, [], [], [0, 0]
            for axis, (family, block) in enumerate(zip((rows, columns), blocks, strict=True)):
                phase = family[block.start]
                skipped = max(0, *(it.shift for it in family)) - phase.shift
                part = graph.slice(part, 2 + axis, block)
                part = graph.slice(part, 5 + axis, Span(skipped, phase.length))
                near.append(Run(block.length, 2 + axis, 1))
                far.append(Run(phase.length, 2 + axis, self.stride[axis]))
                starts.append(phase.first)
            runs = Run(shape[0], 0, 1), Run(self.groups, 1, per_group), *near, Run(per_group, 1, 1)
            yield part, Access.of_runs(shape, starts, [*runs, *far])


def _blocks(family: list[_Phase]) -> list[Span]:
    """Runs of phases that lie side by side and are cut from the convolution's result alike."""
    marks = ((it.first - at, it.shift, it.length) for at, it in enumerate(family))
    lengths = [len(list(run)) for _, run in itertools.groupby(marks)]
    return list(map(Span, itertools.accumulate(lengths, initial=0), lengths))
