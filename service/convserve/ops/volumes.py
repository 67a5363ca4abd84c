"""Convolution and pooling in three dimensions, as their 2-D kin with depth folded away."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, FloatArray, Shape
from convserve.errors import invalid
from convserve.ir.access import Span
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Op, PerImage
from convserve.ops.conv import Conv2d
from convserve.ops.conv_base import LAYER_ACTIVATIONS, checked_weight
from convserve.ops.elementwise import Activation
from convserve.ops.pool import Pool
from convserve.ops.rearrange import Concat, Pad
from convserve.ops.window import Padding

Triple = int | Sequence[int]


def _triple(
    field: str, value: Triple, least: int = 1, counts: Sequence[int] = (3,)
) -> tuple[int, ...]:
    items = checks.one_or_more(field, value)
    if len(items) not in (1, *counts) or min(items) < least:
        raise invalid(field, value, f"one number or (depth, height, width), {least} or more")
    return items * 3 if len(items) == 1 else items


def _padding(value: Triple | str) -> tuple[int, ...] | str:
    """Front, top, left, then back, bottom, right."""
    if isinstance(value, str):
        named = checks.one_of("padding", value, ("valid", "same", "same_lower"))
        return (0,) * 6 if named == "valid" else named
    return (_triple("padding", value, 0, (3, 6)) * 2)[:6]


def _split_padding(padding: tuple[int, ...] | str) -> tuple[Padding, Padding]:
    """For a column through the depth, and for a plane."""
    if isinstance(padding, str):
        return padding, padding
    front, top, left, back, bottom, right = padding
    return (front, 0, back, 0), (top, left, bottom, right)


def _volume_shape(shape: Shape, planes: Op, columns: Op) -> Shape:
    if len(shape) != 5:
        raise invalid("input.shape", shape, "five axes: [batch, channels, depth, height, width]")
    _, channels, *size = planes.output_shape((1, shape[1], *shape[3:]))
    return shape[0], channels, columns.output_shape((1, 1, shape[2], 1))[2], *size


def _on_planes(graph: Builder, op: Op, x: Operand) -> Operand:
    batch, channels, depth, *size = x.shape
    planes = graph.reshape(x.transposed((0, 2, 1, 3, 4)), (batch * depth, channels, *size))
    y = op.lower(graph, planes)
    return graph.reshape(y, (batch, depth, *y.shape[1:])).transposed((0, 2, 1, 3, 4))


def _on_columns(graph: Builder, op: Op, x: Operand) -> Operand:
    y = op.lower(graph, graph.reshape(x, (*x.shape[:3], x.shape[3] * x.shape[4])))
    return graph.reshape(y, (*y.shape[:3], *x.shape[3:]))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Conv3d(PerImage):
    """What ONNX `Conv` computes, then an activation. `weight` is [out, in/groups, kd, kh, kw]."""

    tag = "conv3d"
    weight: Array
    bias: FloatArray | None
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...] | str
    groups: int
    activation: str
    weight_scale: FloatArray | None  # these two are as a Conv2d's
    weight_zero_point: Array | None

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: Triple = 1,
        padding: Triple | str = 0,
        *,
        dilation: Triple = 1,
        groups: int = 1,
        activation: str = "none",
        weight_scale: ArrayLike | None = None,
        weight_zero_point: ArrayLike | None = None,
    ) -> None:
        array = checks.numbers("weight", weight)
        if array.ndim != 5 or not array.size:
            raise invalid("weight.shape", array.shape, "five axes: [out, in/groups, kd, kh, kw]")
        self._keep(
            **checked_weight(array, len(array), weight_scale, weight_zero_point),
            bias=None if bias is None else checks.finite_floats("bias", bias, (len(array),)),
            stride=_triple("stride", stride),
            dilation=_triple("dilation", dilation),
            padding=_padding(padding),
            groups=checks.whole("groups", groups, 1),
            activation=checks.one_of("activation", activation, LAYER_ACTIVATIONS),
        )
        if len(array) % self.groups:
            raise invalid("groups", groups, f"a divisor of weight.shape[0], {len(array)}")

    @property
    def out_channels(self) -> int:
        return len(self.weight)

    def _layer(self, weight: Array, bias: FloatArray | None, in_depth: bool = False) -> Conv2d:
        stride, dilation = (
            (it[0], 1) if in_depth else it[1:] for it in (self.stride, self.dilation)
        )
        padding = _split_padding(self.padding)[not in_depth]
        groups = self.groups if len(weight) > 1 else 1
        int8 = weight.dtype == np.int8
        layer = Conv2d(
            weight[:, :1],
            bias,
            stride,
            dilation,
            padding,
            groups=groups,
            weight_scale=self.weight_scale if int8 else None,
            weight_zero_point=self.weight_zero_point if int8 else None,
            weight_order="oihw",
        )
        layer._keep(weight=weight)  # checked and private already, so it needs no copy
        return layer

    @cached_property
    def _outlines(self) -> tuple[Conv2d, Conv2d]:
        """Layers with its geometry on a plane and along the depth."""
        column = np.ones((1, 1, self.weight.shape[2], 1), np.float32)
        return self._layer(self.weight[:, :, 0], None), self._layer(column, None, in_depth=True)

    @cached_property
    def _only_in_depth(self) -> bool:
        unpadded = isinstance(self.padding, str) or not any(_split_padding(self.padding)[1])
        return self.weight.shape[3:] == self.stride[1:] == (1, 1) and unpadded

    @cached_property
    def _layers(self) -> list[Conv2d]:
        """One whose channels hold every depth tap, or with groups one for each tap."""
        if self._only_in_depth:
            return [self._layer(self.weight[..., 0], self.bias, in_depth=True)]
        taps = np.moveaxis(self.weight, 2, 0)
        if self.groups == 1 and len(taps) > 1:
            return [self._layer(np.concatenate(taps, 1), self.bias)]
        return [self._layer(it, None if at else self.bias) for at, it in enumerate(taps)]

    def output_shape(self, *inputs: Shape) -> Shape:
        return _volume_shape(inputs[0], *self._outlines)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        if self._only_in_depth:
            y = _on_columns(graph, self._layers[0], x)
        else:
            taps = self._under_taps(graph, x)
            if len(taps) > len(self._layers):
                taps = [Concat(1).lower(graph, *taps)]
            parts = (layer.lower(graph, it) for layer, it in zip(self._layers, taps, strict=True))
            y = reduce(partial(graph.apply, "add"), parts)
            y = graph.reshape(y, (x.shape[0], y.shape[0] // x.shape[0], *y.shape[1:])).transposed(
                (0, 2, 1, 3, 4)
            )
        return y if self.activation == "none" else Activation(self.activation).lower(graph, y)

    def _under_taps(self, graph: Builder, x: Operand) -> list[Operand]:
        """For each depth tap, the planes under it as one batch."""
        (batch, channels, depth, *size), count = x.shape, self.output_shape(x.shape)[2]
        front, _, back, _ = self._outlines[1].pads((depth, 1))
        x = Pad((0, front, 0, 0, 0), (0, back, 0, 0, 0)).lower(graph, x.transposed((0, 2, 1, 3, 4)))
        spans = (
            Span(tap * self.dilation[0], count, self.stride[0])
            for tap in range(self.weight.shape[2])
        )
        return [
            graph.reshape(graph.slice(x, 1, it), (batch * count, channels, *size)) for it in spans
        ]

    def __repr__(self) -> str:
        return (
            f"Conv3d(weight={self.weight.dtype}{list(self.weight.shape)}, stride={self.stride}, "
            f"padding={self.padding!r}, dilation={self.dilation}, groups={self.groups}, "
            f"activation={self.activation!r})"
        )


@dataclass(frozen=True, init=False)
class Pool3d(PerImage):
    """As Pool, over depth, height and width."""

    tag = "pool3d"
    kind: str
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...] | str
    ceil_mode: bool
    count_padding: bool

    def __init__(
        self,
        kind: str,
        kernel: Triple,
        *,
        stride: Triple | None = None,
        dilation: Triple = 1,
        padding: Triple | str = 0,
        ceil_mode: bool = False,
        count_padding: bool = False,
    ) -> None:
        self._keep(
            kind=kind,
            kernel=_triple("kernel", kernel),
            stride=_triple("stride", kernel if stride is None else stride),
            dilation=_triple("dilation", dilation),
            padding=_padding(padding),
            ceil_mode=checks.flag("ceil_mode", ceil_mode),
            count_padding=checks.flag("count_padding", count_padding),
        )
        self._pools()

    def _pools(self) -> list[Pool]:
        """On each plane, then along the depth."""
        windows = self.kernel, self.stride, self.dilation
        axes: tuple[list[Shape], ...] = [it[1:] for it in windows], [(it[0], 1) for it in windows]
        pool = partial(Pool, self.kind, ceil_mode=self.ceil_mode, count_padding=self.count_padding)
        return [
            pool(kernel, stride=stride, dilation=dilation, padding=padding)
            for (kernel, stride, dilation), padding in zip(
                axes, _split_padding(self.padding)[::-1], strict=True
            )
        ]

    def output_shape(self, *inputs: Shape) -> Shape:
        return _volume_shape(inputs[0], *self._pools())

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        planes, columns = self._pools()
        y = _on_planes(graph, planes, inputs[0])
        return y if columns == Pool(self.kind, 1) else _on_columns(graph, columns, y)
