"""Every algorithm of the OpenCL back end."""

from typing import Any

from convserve.engine.algorithm import Algorithm
from convserve.engine.opencl import edge, large, ops

ALGORITHMS: tuple[Algorithm[Any, Any, Any], ...] = (
    *edge.ALGORITHMS,
    *large.ALGORITHMS,
    *ops.ALGORITHMS,
)
