"""Which source pixels each resized pixel reads, by ONNX's rules."""

from collections.abc import Callable, Sequence

import numpy as np

from convserve.checks import Array
from convserve.model.ops.spatial import Resize

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize_tables(op: Resize, before: Sequence[int], after: Sequence[int]) -> list[Array]:
    """The constants of a Resize problem."""
    scales = op.scale or (None, None)
    return [
        table for axis in (0, 1) for table in _axis(op, before[axis], after[axis], scales[axis])
    ]


def _axis(op: Resize, before: int, after: int, scale: float | None) -> tuple[Array, Array]:
    # Float32, as in ONNX Runtime and PyTorch: it decides which way an exact tie falls.
    index = np.arange(after, dtype=np.float32)
    factor = np.float32(after / before if scale is None else scale)
    if op.coordinates == "asymmetric":
        at = index / factor
    elif after == 1 and op.coordinates != "half_pixel":
        at = index
    elif op.coordinates == "align_corners":
        at = index * (before - 1) / (after - 1)
    else:
        at = (index + 0.5) / factor - 0.5
    if op.mode == "nearest":
        at = _ROUNDINGS[op.rounding](at)
    position = np.clip(at.astype(np.float64), 0, before - 1)
    pairs = np.stack([np.floor(position), np.ceil(position)], axis=1)
    return pairs.astype(np.int32), (position - pairs[:, 0]).astype(np.float32)
