"""A layer's weights as int8, with a scale for each output channel."""

import numpy as np

from convserve.checks import Array
from convserve.engine.quantise.points import Layer, changed_layer
from convserve.ops import Conv2d, ConvTranspose2d

_LARGEST = 127
# A bias is a whole number of steps of the sums, which have 32 bits.
_MOST_BIAS_STEPS = 2.0**29


def with_int8_weights(layer: Layer, input_step: float, input_means: Array) -> Layer:
    if layer.weight.dtype == np.int8:
        return layer
    transposed, groups = isinstance(layer, ConvTranspose2d), layer.groups
    weight = layer.weight.reshape(groups, len(layer.weight) // groups, layer.weight.shape[1], -1)
    filters = weight.swapaxes(1, 2) if transposed else weight  # [group, output, input, tap]
    bias = np.zeros(filters.shape[:2]) if layer.bias is None else layer.bias.reshape(groups, -1)
    scale = np.maximum(np.abs(filters).max((2, 3)) / _LARGEST, np.finfo(np.float32).tiny)
    scale = np.maximum(scale, np.abs(bias) / input_step / _MOST_BIAS_STEPS, dtype=np.float32)
    steps = filters / scale[..., None, None]
    whole = np.rint(steps) if transposed else _rounded_together(steps)
    if isinstance(layer, Conv2d):  # the bias takes up what rounding adds to the average output
        drift = (whole - steps).sum(3) @ input_means.reshape(groups, -1, 1)
        bias = bias - drift[..., 0] * scale
    integers = (whole.swapaxes(1, 2) if transposed else whole).reshape(layer.weight.shape)
    return changed_layer(
        layer, weight=integers.astype(np.int8), weight_scale=scale.ravel(), bias=bias.ravel()
    )


def _rounded_together(steps: Array) -> Array:
    """So that each window's errors all but cancel, as neighbouring pixels are alike."""
    whole: Array = np.rint(steps)
    if steps.shape[-1] == 1:
        return whole
    rows, errors = whole.reshape(-1, steps.shape[-1]), (whole - steps).reshape(-1, steps.shape[-1])
    excess = np.rint(errors.sum(1))
    while (at := np.flatnonzero(excess)).size:
        sign = np.sign(excess[at])
        # The weights that were nearest to going the other way.
        taps = (errors[at] * sign[:, None]).argmax(1)
        rows[at, taps] -= sign
        errors[at, taps] -= sign
        excess[at] -= sign
    return rows.reshape(steps.shape).clip(-_LARGEST, _LARGEST)
