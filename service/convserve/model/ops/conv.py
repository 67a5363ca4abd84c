"""Convolution layers."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, FloatArray, Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.model.ops import window
from convserve.model.ops.base import Op, image_shape
from convserve.model.ops.window import Padding, PaddingLike, Pads
from convserve.model.weight_order import may_be_hwio, reordered, two_orders

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
LAYER_ACTIVATIONS = ("none", "relu", "relu6", "sigmoid", "silu", "hard_sigmoid", "hard_swish")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class _Filters(Op):
    """What a convolution and its transpose have in common."""

    weight: Array
    bias: FloatArray | None
    stride: Pair
    dilation: Pair
    padding: Padding
    groups: int
    activation: str

    def _keep_geometry(
        self,
        stride: int | Sequence[int],
        dilation: int | Sequence[int],
        padding: PaddingLike,
        groups: int,
        activation: str,
    ) -> None:
        self._keep(
            stride=checks.pair("stride", stride),
            dilation=checks.pair("dilation", dilation),
            padding=window.checked_padding(padding),
            groups=checks.whole("groups", groups, 1),
            activation=checks.one_of("activation", activation, LAYER_ACTIVATIONS),
        )
        if len(self.weight) % self.groups:
            raise invalid("groups", groups, f"a divisor of weight.shape[0], {len(self.weight)}")

    def _keep_bias(self, bias: ArrayLike | None, channels: int) -> None:
        self._keep(bias=None if bias is None else checks.finite_floats("bias", bias, (channels,)))

    def _input_size(self, shape: Shape, channels: int) -> Pair:
        _, given, height, width = image_shape(shape)
        if given != channels:
            keras = may_be_hwio(self.weight.shape) and given in self.weight.shape[2:]
            raise InvalidArgument(
                f"input has {given} channels, as [batch, channels, height, width] is "
                f"{list(shape)}; the layer takes {channels}."
                + (" If its weights came from Keras, name their weight_order." if keras else "")
            )
        return height, width

    def _arrays(self) -> tuple[Array | None, ...]:
        return self.weight, self.bias

    @property
    @abstractmethod
    def out_channels(self) -> int: ...

    @property
    def kernel(self) -> Pair:
        return self.weight.shape[2], self.weight.shape[3]

    @cached_property
    def weights_digest(self) -> str:
        """Equal for layers with the same weights and bias, whatever their geometry."""
        digest = hashlib.sha256()
        for array in self._arrays():
            digest.update(b"-" if array is None else f"{array.dtype}{array.shape}".encode())
            digest.update(b"" if array is None else array.data)
        return digest.hexdigest()

    def float_weight(self) -> FloatArray:
        return self.weight

    @cached_property
    def suits_half(self) -> bool:
        """Whether half holds its weights, and any input within the accuracy contract's scale."""
        sizes = np.abs(self.float_weight())
        mean_gain = float(sizes.sum(dtype=np.float64)) / self.out_channels
        return 2**-10 <= float(sizes.max()) <= 2**14 and mean_gain >= 0.25

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(weight={self.weight.dtype}{list(self.weight.shape)}, "
            f"stride={self.stride}, dilation={self.dilation}, padding={self.padding!r}, "
            f"groups={self.groups}, activation={self.activation!r})"
        )


def _four_axes(weight: ArrayLike, axes: str) -> Array:
    array = checks.numbers("weight", weight)
    if array.ndim != 4 or not array.size:
        raise invalid("weight.shape", array.shape, f"four axes, none empty: {axes}")
    return array


def _runs_in_either_order(shape: Shape) -> bool:
    """Such as Keras's first layers. Other Keras weights fail at the first call's channels."""
    return may_be_hwio(shape) and shape[1] == shape[2] > 1 and shape[3] >= 8


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Conv2d(_Filters):
    """What ONNX `Conv` computes, then an activation.

    `weight` is [out, in/groups, kh, kw]. With `weight_scale` it is int8 and stands for
    `(weight - weight_zero_point) * weight_scale`, each given once or per output channel.
    `flip=True` gives mathematical convolution rather than correlation. `weight_order` names
    another order of the weight's axes, such as Keras's "hwio".
    """

    tag = "conv"

    padding_mode: str
    flip: bool
    weight_scale: FloatArray | None
    weight_zero_point: Array | None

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
        array = _four_axes(weight, "[out, in/groups, kh, kw]")
        if weight_order is not None:
            array = reordered(array, weight_order, "oihw")
        elif _runs_in_either_order(array.shape) and (
            bias is None or checks.numbers("bias", bias).size != len(array)
        ):
            raise two_orders(array.shape)
        self._keep(weight_scale=None, weight_zero_point=None)
        if weight_scale is not None:
            self._keep_quantised(array, weight_scale, weight_zero_point)
        elif weight_zero_point is not None or array.dtype == np.int8:
            raise InvalidArgument(
                "weight_scale is missing; int8 weights and zero points need one. "
                "For whole-number weights, pass weight_scale=1."
            )
        else:
            self._keep(weight=checks.finite_floats("weight", array))
        self._keep_geometry(stride, dilation, padding, groups, activation)
        self._keep_bias(bias, self.out_channels)
        self._keep(
            padding_mode=checks.one_of("padding_mode", padding_mode, PADDING_MODES),
            flip=checks.flag("flip", flip),
        )

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        return cls(**fields, weight_order="oihw")

    def _keep_quantised(self, weight: Array, scale: ArrayLike, zero: ArrayLike | None) -> None:
        def per_channel(field: str, value: ArrayLike) -> Array:
            array = checks.numbers(field, value)
            if array.shape not in ((), (1,), (len(weight),)):
                raise invalid(f"{field}.shape", array.shape, f"one value or [{len(weight)}]")
            return np.broadcast_to(array, len(weight))

        if weight.dtype != np.int8:
            raise invalid("weight.dtype", str(weight.dtype), "int8, since weight_scale is given")
        scales = checks.finite_floats("weight_scale", per_channel("weight_scale", scale))
        if (largest := float(np.abs(scales).max())) * 255 > float(np.finfo(np.float32).max):
            raise invalid("weight_scale", largest, "a scale that keeps the weights finite")
        self._keep(weight=checks.frozen(weight, np.int8), weight_scale=scales)
        if zero is not None:
            zeros = per_channel("weight_zero_point", zero)
            if zeros.dtype.kind == "f" or zeros.min() < -128 or zeros.max() > 127:
                raise invalid("weight_zero_point", zeros.tolist(), "whole numbers that fit int8")
            self._keep(weight_zero_point=checks.frozen(zeros, np.int8))

    def _arrays(self) -> tuple[Array | None, ...]:
        return self.weight, self.bias, self.weight_scale, self.weight_zero_point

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


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ConvTranspose2d(_Filters):
    """What ONNX `ConvTranspose` computes. `weight` is [in, out/groups, kh, kw]."""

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
        weight_order: str = "iohw",
    ) -> None:
        array = reordered(_four_axes(weight, "[in, out/groups, kh, kw]"), weight_order, "iohw")
        self._keep(weight=checks.finite_floats("weight", array))
        self._keep_geometry(stride, dilation, padding, groups, activation)
        self._keep_bias(bias, self.out_channels)
        self._keep(output_padding=checks.pair("output_padding", output_padding, 0))

    @property
    def in_channels(self) -> int:
        return len(self.weight)

    @property
    def out_channels(self) -> int:
        return int(self.weight.shape[1]) * self.groups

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
