"""The accuracy contract. A precision is a floor: a device may compute more exactly."""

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
