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
