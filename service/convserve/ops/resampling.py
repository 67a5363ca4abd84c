"""Which source pixels each resized pixel reads, by ONNX's rules."""

from collections.abc import Callable

import numpy as np

from convserve.checks import Array

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def positions(coordinates: str, before: int, after: int, scale: float | None) -> Array:
    # Float32, as in ONNX Runtime and PyTorch: it decides which way an exact tie falls.
    index = np.arange(after, dtype=np.float32)
    factor = np.float32(after / before if scale is None else scale)
    if coordinates == "asymmetric":
        at = index / factor
    elif after == 1 and coordinates != "half_pixel":
        at = index
    elif coordinates == "align_corners":
        at = index * (before - 1) / (after - 1)
    else:
        at = (index + 0.5) / factor - 0.5
    return at
