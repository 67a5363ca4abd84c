"""Non-maximum suppression, for the detection stage and for a model's own operator."""

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu import _native


def suppress(
    corners: Array,
    iou: float,
    limit: int,
    classes: Array | None = None,
    angles: Array | None = None,
) -> list[int]:
    """The places of the [count, 4] boxes to keep, which come best first."""
    return _native.suppress(
        np.ascontiguousarray(corners, np.float32),
        np.empty(0, np.float32) if angles is None else angles,
        np.zeros(len(corners), np.int32) if classes is None else classes,
        iou,
        limit,
    )
