"""What every kind of convolution has: weights, a bias, a geometry and an activation."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, FloatArray, Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir import functions
from convserve.ir.builder import Builder
from convserve.ops import window
from convserve.ops.base import PerImage, image_shape
from convserve.ops.elementwise import Activation
from convserve.ops.weight_order import may_be_hwio
from convserve.ops.window import Padding, PaddingLike

LAYER_ACTIVATIONS = ("none", "relu", "relu6", "sigmoid", "silu", "hard_sigmoid", "hard_swish")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Filters(PerImage):
    weight: Array
    bias: FloatArray | None
    stride: Pair
    dilation: Pair
    padding: Padding
    groups: int
    activation: str
    weight_scale: FloatArray | None  # for each output channel, if the weight is int8
    weight_zero_point: Array | None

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
        return self.weight, self.bias, self.weight_scale, self.weight_zero_point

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
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def float_weight(self) -> FloatArray:
        return self.weight

    @cached_property
    def suits_half(self) -> bool:
        """Whether half holds its weights, and any input within the accuracy contract's scale."""
        sizes = np.abs(self.float_weight())
        mean_gain = float(sizes.sum(dtype=np.float64)) / self.out_channels
        largest = max(float(sizes.max()), float(np.abs(self.float_bias()).max()))
        return float(sizes.max()) >= 2**-10 and largest <= 2**14 and mean_gain >= 0.25

    def _zero_points(self) -> Array:
        zero = self.weight_zero_point
        return np.zeros(self.out_channels, np.int8) if zero is None else zero

    def float_bias(self) -> FloatArray:
        return np.zeros(self.out_channels, np.float32) if self.bias is None else self.bias

    @property
    def function(self) -> functions.Activation:
        return (
            functions.IDENTITY
            if self.activation == "none"
            else Activation(self.activation).function
        )

    def precision_in(self, graph: Builder) -> str:
        """Weights that come with a call could be too large or too small for half."""
        if graph.precision == "fp16" and (graph.call_weights or not self.suits_half):
            return "fp32"
        return graph.precision

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(weight={self.weight.dtype}{list(self.weight.shape)}, "
            f"stride={self.stride}, dilation={self.dilation}, padding={self.padding!r}, "
            f"groups={self.groups}, activation={self.activation!r})"
        )


def four_axes(weight: ArrayLike, axes: str) -> Array:
    array = checks.numbers("weight", weight)
    if array.ndim != 4 or not array.size:
        raise invalid("weight.shape", array.shape, f"four axes, none empty: {axes}")
    return array


def checked_weight(
    weight: Array, outputs: int, scale: ArrayLike | None, zero: ArrayLike | None
) -> dict[str, Array | None]:
    """A layer's `weight`, `weight_scale` and `weight_zero_point`."""

    def per_channel(field: str, value: ArrayLike) -> Array:
        array = checks.numbers(field, value)
        if array.shape not in ((), (1,), (outputs,)):
            raise invalid(f"{field}.shape", array.shape, f"one value or [{outputs}]")
        return np.broadcast_to(array, outputs)

    if scale is None:
        if zero is not None or weight.dtype == np.int8:
            raise InvalidArgument(
                "weight_scale is missing; int8 weights and zero points need one. "
                "For whole-number weights, pass weight_scale=1."
            )
        real = checks.finite_floats("weight", weight)
        return {"weight": real, "weight_scale": None, "weight_zero_point": None}
    if weight.dtype != np.int8:
        raise invalid("weight.dtype", str(weight.dtype), "int8, since weight_scale is given")
    scales = checks.finite_floats("weight_scale", per_channel("weight_scale", scale))
    if (largest := float(np.abs(scales).max())) * 255 > float(np.finfo(np.float32).max):
        raise invalid("weight_scale", largest, "a scale that keeps the weights finite")
    zeros = None if zero is None else per_channel("weight_zero_point", zero)
    if zeros is not None and (zeros.dtype.kind == "f" or zeros.min() < -128 or zeros.max() > 127):
        raise invalid("weight_zero_point", zeros.tolist(), "whole numbers that fit int8")
    return {
        "weight": checks.frozen(weight, np.int8),
        "weight_scale": scales,
        "weight_zero_point": None if zeros is None else checks.frozen(zeros, np.int8),
    }
