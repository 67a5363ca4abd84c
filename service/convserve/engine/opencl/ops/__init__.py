"""The problems other than convolution."""

from typing import Any

from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.opencl.ops import elementwise, rearrange, spatial

ALGORITHMS: tuple[Algorithm[Any, Any, Any], ...] = (
    elementwise.Convert(),
    elementwise.Activate(),
    elementwise.Binary(),
    elementwise.Softmax(),
    rearrange.Concat(),
    rearrange.Gather(),
    spatial.Pool(),
    spatial.Resize(),
    spatial.Overlap(),
    spatial.Frame(),
)
