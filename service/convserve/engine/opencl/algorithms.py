"""Every algorithm of the OpenCL back end."""

from typing import Any

from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.opencl import edge, filter, int8, large, ops
from convserve.engine.opencl.traits import Traits


def algorithms_for(traits: Traits) -> tuple[Algorithm[Any, Any, Any], ...]:
    """Those that the device has the features for."""
    return (
        *edge.ALGORITHMS,
        *(edge.SUBGROUP_ALGORITHMS if traits.subgroups else ()),
        *large.ALGORITHMS,
        *(large.CARD_ALGORITHMS if traits.large else ()),
        *(large.TENSOR_ALGORITHMS if traits.tensor_cores else ()),
        *filter.ALGORITHMS,
        *ops.ALGORITHMS,
        *int8.ALGORITHMS,
        *(int8.TENSOR_ALGORITHMS if traits.tensor_cores else ()),
    )
