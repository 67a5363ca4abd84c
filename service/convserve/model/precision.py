"""The accuracy contract. A precision is a floor: a device may compute more exactly."""

from collections.abc import Collection
from typing import NamedTuple


class Tolerance(NamedTuple):
    standard: float  # largest error on standard normal data with weights of variance 1/fan-in
    share_of_scale: float  # on any data, of max|x| * (largest filter's sum of |w|) + max|b|


TOLERANCES = {
    "fp32": Tolerance(2e-4, 1e-4),
    "fp32-strict": Tolerance(2e-5, 1e-5),
    "tf32": Tolerance(2e-2, 2e-3),
    "fp16": Tolerance(3e-2, 5e-3),
}


def has_half_arithmetic(features: Collection[str]) -> bool:
    """Of a device with these features."""
    return "fp16" in features or "tensor-cores" in features
