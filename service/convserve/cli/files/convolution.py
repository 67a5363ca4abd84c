"""From arrays as people save them to a Conv2d or a Filter."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array
from convserve.cli.options import flag_name
from convserve.errors import InvalidArgument, invalid
from convserve.ops.conv import Conv2d
from convserve.ops.filter import Filter
from convserve.ops.weight_order import may_be_hwio, reordered, two_orders

_FILTER_OPTIONS = ("border", "anchor", "offset", "kind", "dtype")
_SHARED = ("weight", "weight_scale", "weight_zero_point", "flip")


def layer_of(settings: dict[str, Any], staged: bool) -> Conv2d | Filter:
    """A bare kernel is a Filter, unless it comes with something that only a layer has."""
    shape = list(settings["weight"].shape)
    own = {name: it for name, it in settings.items() if name in _FILTER_OPTIONS}
    others = [name for name in settings if name not in (*_FILTER_OPTIONS, *_SHARED)]
    if len(shape) in (1, 2) and not (others or staged):
        shared = {name: it for name, it in settings.items() if name in _SHARED}
        layer = convolution(np.atleast_2d(shared.pop("weight")), **shared)
        return Filter(layer.float_weight().reshape(shape), **own)
    cause = flag_name(others[0]) if others else "an image stage" if staged else "four axes"
    if own:
        raise InvalidArgument(
            f"{flag_name(next(iter(own)))} is for a filter; with {cause} this is a Conv2d."
        )
    if len(shape) == 1:
        raise InvalidArgument(
            f"with {cause} the kernel is a layer's, and {shape} could be a row or a column. "
            f"Save it as {[1, *shape]} or {[*shape, 1]}."
        )
    return convolution(**settings)


def convolution(
    weight: Array,
    bias: Array | None = None,
    weight_scale: ArrayLike | None = None,
    weight_zero_point: Array | None = None,
    weight_order: str | None = None,
    groups: int = 1,
    **settings: Any,
) -> Conv2d:
    """Takes Conv2d's arguments, and also a 2-D kernel, and a scale for weights of any type."""
    weight = checks.numbers("weight", weight)
    bias = None if bias is None else _vector(checks.numbers("bias", bias))
    if weight.ndim == 2:
        if weight_order is not None:
            raise InvalidArgument("--weight-order is for weights with four axes, not one kernel.")
        weight = np.broadcast_to(weight, (max(groups, 1), 1, *weight.shape))
        bias = bias.repeat(len(weight)) if bias is not None and bias.size == 1 else bias
    elif weight.ndim != 4:
        raise invalid("weight.shape", weight.shape, "[taps], [kh, kw] or [out, in/groups, kh, kw]")
    elif weight_order is not None:
        weight = reordered(weight, weight_order, "oihw")
    elif may_be_hwio(weight.shape) and (bias is None or bias.size == weight.shape[3]):
        # Wider than Conv2d's own check: a picture is converted to whatever channels a layer takes.
        raise two_orders(weight.shape, "--weight-order {}")
    scale, zero = (None if it is None else _vector(it) for it in (weight_scale, weight_zero_point))
    if scale is None and (weight.dtype == np.int8 or zero is not None):
        raise InvalidArgument(
            "the weights could be quantised or plain whole numbers. "
            "Pass their scale with --weight-scale, which is 1 for whole numbers."
        )
    if scale is not None and weight.dtype != np.int8:
        offset = 0 if zero is None else _per_filter("weight_zero_point", zero, weight)
        weight = (weight - offset) * _per_filter("weight_scale", scale, weight)
        scale = zero = None
    quantisation = {"weight_scale": scale, "weight_zero_point": zero}
    return Conv2d.from_fields(weight=weight, bias=bias, groups=groups, **quantisation, **settings)


def _vector(values: ArrayLike) -> Array:
    """Without the axes of length 1 that were there for broadcasting."""
    return np.atleast_1d(np.squeeze(values))


def _per_filter(field: str, values: Array, weight: Array) -> Array:
    if values.shape not in ((1,), (len(weight),)):
        raise invalid(f"{field}.shape", values.shape, f"one value or [{len(weight)}]")
    return checks.finite_floats(field, values).reshape(-1, 1, 1, 1)
