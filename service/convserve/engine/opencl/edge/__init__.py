"""Convolutions for integrated GPUs: register tiles for Mali and Adreno, subgroups for Intel."""

from typing import Any

from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.opencl.edge.direct import Depthwise, Direct, Pointwise
from convserve.engine.opencl.edge.subgroup import Subgroup
from convserve.engine.opencl.edge.winograd import Winograd

ALGORITHMS: tuple[Algorithm[Any, Any, Any], ...] = (
    Direct(),
    Pointwise(),
    Depthwise(),
    Winograd("winograd", Pointwise()),
)
SUBGROUP_ALGORITHMS: tuple[Algorithm[Any, Any, Any], ...] = (
    Subgroup(),
    Winograd("subgroup_winograd", Subgroup()),
)
