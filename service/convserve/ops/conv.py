"""Convolution in two dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import FloatArray, Pair, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand
from convserve.ir.constants import Constants
from convserve.ir.problems import Convolve
from convserve.ir.problems.window import PADDING_MODES, Pads
from convserve.ir.quantisation import IntegerFilters
from convserve.ir.structure import NO_STRUCTURE, Structure, structure_of
from convserve.ir.tensors import Tensor
from convserve.ops import window
from convserve.ops.conv_base import Filters, checked_weight, four_axes
from convserve.ops.weight_order import may_be_hwio, reordered, two_orders
from convserve.ops.window import PaddingLike


def _runs_in_either_order(shape: Shape) -> bool:
    """Such as Keras's first layers. Other Keras weights fail at the first call's channels."""
    return may_be_hwio(shape) and shape[1] == shape[2] > 1 and shape[3] >= 8


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Conv2d(Filters):
    """What ONNX `Conv` computes, then an activation.

    `weight` is [out, in/groups, kh, kw]. With `weight_scale` it is int8 and stands for
    `(weight - weight_zero_point) * weight_scale`, each given once or per output channel.
    `flip=True` gives mathematical convolution rather than correlation. `weight_order` names
    another order of the weight's axes, such as Keras's "hwio".
    """

    tag = "conv"

    padding_mode: str
    flip: bool

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        stride: int | Sequence[int] = 1,
        dilation: int | Sequence[int] = 1,
        padding: PaddingLike = 0,
        padding_mode: str = "zeros",
        groups: int = 1,
        activation: str = "none",
        flip: bool = False,
        *,
        weight_scale: ArrayLike | None = None,
        weight_zero_point: ArrayLike | None = None,
        weight_order: str | None = None,
    ) -> None:
        array = four_axes(weight, "[out, in/groups, kh, kw]")
        if weight_order is not None:
            array = reordered(array, weight_order, "oihw")
        elif _runs_in_either_order(array.shape) and (
            bias is None or checks.numbers("bias", bias).size != len(array)
        ):
            raise two_orders(array.shape)
        self._keep(**checked_weight(array, len(array), weight_scale, weight_zero_point))
        self._keep_geometry(stride, dilation, padding, groups, activation)
        self._keep_bias(bias, self.out_channels)
        self._keep(
            padding_mode=checks.one_of("padding_mode", padding_mode, PADDING_MODES),
            flip=checks.flag("flip", flip),
        )

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        return cls(**fields, weight_order="oihw")

    @property
    def in_channels(self) -> int:
        return int(self.weight.shape[1]) * self.groups

    @property
    def out_channels(self) -> int:
        return len(self.weight)

    def float_weight(self) -> FloatArray:
        """The float32 weights to correlate with: dequantised, and flipped if asked."""
        weight = self.weight
        if self.weight_scale is not None:
            weight = weight.astype(np.float32)
            if self.weight_zero_point is not None:
                weight -= self.weight_zero_point.reshape(-1, 1, 1, 1)
            weight *= self.weight_scale.reshape(-1, 1, 1, 1)
        return np.ascontiguousarray(weight[:, :, ::-1, ::-1] if self.flip else weight)

    def pads(self, size: Pair) -> Pads:
        """(top, left, bottom, right) for an input of this height and width."""
        reach = window.span(self.kernel, self.dilation)
        pads = window.explicit_pads(self.padding, size, reach, self.stride)
        spare = {"reflect": 1, "circular": 0}.get(self.padding_mode)
        if spare is not None and any(pad > size[i % 2] - spare for i, pad in enumerate(pads)):
            raise invalid(
                "padding",
                pads,
                f"at most {size[0] - spare} rows and {size[1] - spare} columns "
                f"for {self.padding_mode} padding of a {size[0]}x{size[1]} input",
            )
        return pads

    def output_shape(self, *inputs: Shape) -> Shape:
        size = self._input_size(inputs[0], self.in_channels)
        reach = window.span(self.kernel, self.dilation)
        counts = window.window_count(size, self.pads(size), reach, self.stride)
        return inputs[0][0], self.out_channels, *counts

    @cached_property
    def _structure(self) -> Structure:
        if self.weight.shape[1] > 1:
            return NO_STRUCTURE
        return structure_of(self.float_weight(), self.float_bias())

    @cached_property
    def _integers(self) -> IntegerFilters:
        assert self.weight_scale is not None
        return IntegerFilters(
            (self.weights_digest, self.flip),
            self.weight[:, :, ::-1, ::-1] if self.flip else self.weight,
            self._zero_points(),
            self.weight_scale,
            self.float_bias(),
        )

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        pads = self.pads((x.shape[2], x.shape[3]))
        operands, constants = [x], None
        if graph.call_weights:
            shapes = {"weight": self.weight.shape, "bias": (self.out_channels,)}
            operands += (graph.extra_input((graph.node, k), Tensor(it)) for k, it in shapes.items())
        else:
            constants = Constants(
                (self.weights_digest, self.flip),
                4 * (self.weight.size + self.out_channels),
                lambda: [self.float_weight(), self.float_bias()],
                None if self.weight_scale is None else lambda: self._integers,
            )
        return graph.emit(
            Convolve,
            operands,
            self.output_shape(x.shape),
            constants=constants,
            kernel=self.kernel,
            stride=self.stride,
            # A lone tap has no spacing, and algorithms need not know that.
            dilation=tuple(
                d if k > 1 else 1 for d, k in zip(self.dilation, self.kernel, strict=True)
            ),
            pads=pads,
            padding_mode=self.padding_mode if sum(pads) else "zeros",
            groups=self.groups,
            activation=self.function,
            precision=self.precision_in(graph),
            structure=NO_STRUCTURE if graph.call_weights else self._structure,
        )
