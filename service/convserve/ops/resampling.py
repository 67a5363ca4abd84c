"""Which source pixels each resized pixel reads, by ONNX's rules."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.resize import neighbours

COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
MODES = {"nearest": 1, "bilinear": 2, "bicubic": 4}  # and their taps


class Resampling(NamedTuple):
    """Of one axis."""

    before: int
    after: int
    scale: float
    mode: str
    coordinates: str
    rounding: str
    antialias: bool
    cubic_a: float
    exclude_outside: bool
    roi: tuple[float, float]

    @property
    def _stretch(self) -> float:
        """How much wider than usual the filter is."""
        return max(1.0, 1 / self.scale) if self.antialias and self.mode != "nearest" else 1.0

    @property
    def taps(self) -> int:
        return 1 if self.mode == "nearest" else 2 * math.ceil(MODES[self.mode] / 2 * self._stretch)

    def positions(self) -> Array:
        # Float32, as in ONNX Runtime and PyTorch: it decides which way an exact tie falls.
        before, after, factor = self.before, self.after, np.float32(self.scale)
        index = np.arange(after, dtype=np.float32)
        match self.coordinates:
            case "asymmetric":
                return index / factor
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / factor
            case "tf_crop_and_resize":
                start, end = self.roi
                shares = index / (after - 1) if after > 1 else index + 0.5
                return (start + shares.astype(np.float64) * (end - start)) * (before - 1)
            case "pytorch_half_pixel" | "align_corners" if after == 1:
                return index
            case "align_corners":
                return index * (before - 1) / (after - 1)
        centres: Array = (index + 0.5) / factor - 0.5
        if self.coordinates == "half_pixel_symmetric":
            centres += before / 2 * (1 - after / (self.scale * before))
        return centres

    def tables(self) -> tuple[Array, Array]:
        """As `problems.Resize` takes them."""
        at, last = self.positions(), self.before - 1
        if self.mode == "nearest":
            sources = np.clip(ROUNDINGS[self.rounding](at), 0, last)[:, None]
            return sources.astype(np.int32), np.ones(sources.shape, np.float32)
        if self.taps == 2:
            return neighbours(np.clip(at.astype(np.float64), 0, last))
        sources = (
            np.floor(at.astype(np.float64))[:, None] + np.arange(1, self.taps + 1) - self.taps // 2
        )
        weights = self._filter(np.abs(sources - at[:, None]) / self._stretch)
        if self.exclude_outside:
            weights[(sources < 0) | (sources > last)] = 0
        total = weights.sum(1, keepdims=True)
        # A tap of no weight reads a pixel that counts, so that no NaN reaches further.
        heaviest = np.take_along_axis(sources, weights.argmax(1)[:, None], 1)
        sources = np.where(weights == 0, heaviest, sources).clip(0, last)
        return sources.astype(np.int32), (weights / np.where(total == 0, 1, total)).astype(
            np.float32
        )

    def _filter(self, distance: Array) -> Array:
        if self.mode == "bilinear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_a
        near, far = (
            np.polyval(it, distance) for it in ((a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a))
        )
        return np.select([distance < 1, distance < 2], [near, far])
