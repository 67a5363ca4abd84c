"""What a tensor's values were like, in fixed memory, and the grid that loses least of them."""

from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.ir.functions import Activation
from convserve.ops.quantize import Quantize

# A bin is a float's sign, exponent and first five bits, so the bins need no range in advance.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_SHARES = np.geomspace(1, 1 / 64, 36)  # of the observed extremes, that are tried as limits
# Other inputs reach further than the samples did, and large values tend to matter most.
_CLIPPING_WEIGHT = 8
_CHANNEL_HEADROOM, _SMALLEST_CHANNEL = 1.25, 1 / 32
_SMALLEST_RANGE = 1e-30


class Statistics:
    def __init__(self) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        # For each channel of an image; otherwise one value.
        self.low, self.high, self._sums = np.zeros((3, 1))
        self._pixels = 0

    def add(self, x: Array) -> None:
        self.counts += np.bincount(x.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
        planes = x.reshape(*x.shape[:2], -1) if x.ndim == 4 else x.reshape(1, 1, -1)
        if self._pixels and planes.shape[1] != self.low.size:  # axis 1 changes with the input
            planes = planes.reshape(1, 1, -1)
            self.low, self.high = self.low.min(keepdims=True), self.high.max(keepdims=True)
        self.low = np.minimum(self.low, planes.min((0, 2)))
        self.high = np.maximum(self.high, planes.max((0, 2)))
        with np.errstate(invalid="ignore"):
            self._sums = self._sums + planes.sum((0, 2), float)
        self._pixels += planes.size // planes.shape[1]

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / self._pixels)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())


def best_grid(seen: Sequence[Statistics], after: Activation) -> Quantize:
    """With the least squared error. That is, once `after` has been applied."""
    counts = np.sum([it.counts for it in seen], axis=0)
    low, high = min(it.low.min() for it in seen), max(it.high.max() for it in seen)
    counts[[0, _BINS // 2]] = 0  # zero is always on the grid
    bins = np.flatnonzero(counts).astype(np.uint32)
    middles = bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1
    values, weights = middles.view(np.float32).astype(float).clip(low, high), counts[bins]
    with np.errstate(all="ignore"):
        exact, nudge = after(values), max(high - low, _SMALLEST_RANGE) / 512
        slopes = (after(values + nudge) - after(values - nudge)) / (2 * nudge)
        lows, highs = low * _SHARES, high * _SHARES
        clipped = [
            np.nan_to_num((after(ends) - exact) ** 2) @ weights
            for ends in (np.maximum(values, lows[:, None]), np.minimum(values, highs[:, None]))
        ]
        steps = (highs - lows[:, None]) / 255
        rounded = steps**2 / 12 * (np.nan_to_num(slopes**2) @ weights)
        errors = rounded + _CLIPPING_WEIGHT * (clipped[0][:, None] + clipped[1])
    first, last = np.unravel_index(np.argmin(errors), errors.shape)
    scale = max(steps[first, last], _SMALLEST_RANGE)
    return Quantize(scale, int(np.rint(-lows[first] / scale)))


def grid_by_channel(seen: Statistics) -> Quantize:
    """The channels share a zero point: the one that suits most of them."""
    low, high = -seen.low, seen.high
    shares = low / np.maximum(low + high, _SMALLEST_RANGE)
    zero = int(np.clip(np.rint(255 * shares.mean()), low.any(), 255 - int(high.any())))
    scales = np.maximum(low / max(zero, 1), high / max(255 - zero, 1))
    most = max(scales.max(), _SMALLEST_RANGE)
    return Quantize(np.clip(scales * _CHANNEL_HEADROOM, most * _SMALLEST_CHANNEL, most), zero)
