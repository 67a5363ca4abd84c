"""A convolution with int8 weights and an input on a grid, as a problem on codes."""

from dataclasses import fields

import numpy as np

from convserve.ir.constants import Constants
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve
from convserve.ir.problems.quantised import (
    FEW_STEPS,
    MOST_STEPS,
    SHORT_GAIN,
    SMALL_SUM,
    Coding,
    QuantisedConvolve,
    Scaling,
)
from convserve.ir.problems.window import Windowed
from convserve.ir.quantisation import Grid, coded
from convserve.ir.tensors import Tensor

_LARGEST_SUM = 2**31 - 1
# In steps of the result. Rounding the bias to a whole sum may move it this far.
_BIAS_ERROR = 1 / 16


def integer_layer(
    task: Task, source: Grid, target: Grid | None
) -> tuple[QuantisedConvolve, Constants] | None:
    """Without the task's activation. With no `target` it writes real numbers."""
    layer, known = task.problem, task.constants
    if not (isinstance(layer, Convolve) and len(layer.reads) == 1 and known and known.integers):
        return None
    if not (source.is_uniform or layer.groups == layer.in_channels == layer.out_channels):
        return None
    filters = known.integers()
    room = _LARGEST_SUM - 255 * filters.gains
    with np.errstate(all="ignore"):
        unit, step = source.scale * filters.scale, target.scale if target else np.float32(1)
        multiplier, whole = unit / step, np.rint(filters.bias / unit.astype(float))
        bias = np.nan_to_num(whole).clip(-room, room)
        offset = ((filters.bias - bias * unit) / step).astype(np.float32)
        finite = np.isfinite(multiplier * np.float32(_LARGEST_SUM) + offset).all()
    if room.min() < 0 or not finite:
        return None
    largest = max(source.zero, 255 - source.zero) * filters.gains + np.abs(bias)
    steps = np.abs(largest * multiplier).max()
    plain = bool(target and steps <= MOST_STEPS and np.abs(offset).max() <= _BIAS_ERROR)
    window = {it.name: getattr(layer, it.name) for it in fields(Windowed)}
    window["reads"] = (coded(layer.input_shape),)
    window["writes"] = (coded if target else Tensor)(layer.output_shape)
    asymmetric = bool(filters.zero.any())
    problem = QuantisedConvolve(
        **window,
        padding_mode=layer.padding_mode,
        groups=layer.groups,
        asymmetric=asymmetric,
        plain=plain,
        small_sums=bool(largest.max() < SMALL_SUM and steps <= FEW_STEPS),
        short_sums=not asymmetric and bool(filters.gains.max() <= SHORT_GAIN),
    )
    scaling = Scaling(
        filters.weight, filters.zero, bias.astype(np.int32), multiplier, offset * (not plain)
    )
    coding = Coding.of((source.zero, 0, target.zero if target else 0))
    return problem, Constants.of((filters.key, source, target), *scaling, *coding)
