"""How a convolution's terms are added in half precision, and which weights can bear that.

The terms, in [tap][channel] order, are cut into runs. Each run is summed from zero, and the
runs' sums are then added. Rounding errors that fall either way grow with the root of a sum's
length. Those of equal terms all fall the same way, as do those of many small terms after a
large one, so such weights get short runs that are gathered in floats.
"""

import math

import numpy as np

from convserve.checks import Array
from convserve.ir.tensors import ceil_div, round_up

LONGEST_SINGLE_RUN = 64
SHORT_RUN = 8  # its roundings keep the contract even if all fall the same way
_LONGEST_RUN = 256
# Of the largest filter's sum of |w|. Errors that fall either way come to 1e-3 at most.
_LARGEST_TYPICAL_ERROR = 1.8e-3
_LEVELS = 2 ** (np.arange(8) / 8 + 0.03)  # of the trial inputs, spread over one power of two
_SUSPECTS = 4  # filters that are tried, for each ground of suspicion


def run_length(terms: int) -> int:
    """Longer sums get longer runs, since each run's error is then a smaller share of the whole."""
    runs = max(math.ceil(math.sqrt(terms / LONGEST_SINGLE_RUN)), ceil_div(terms, _LONGEST_RUN))
    return round_up(ceil_div(terms, runs), 4)


def rounds_evenly(weight: Array) -> bool:
    """Tries the likeliest filters to fail on the worst inputs: those with their weights' signs."""
    sizes = np.abs(weight).reshape(len(weight), -1)
    gains, energies = sizes.sum(axis=1), np.einsum("ij,ij->i", sizes, sizes)
    flatness = gains**2 / np.maximum(energies, 1e-30)
    grounds = gains, gains * (flatness / sizes.shape[1]) ** 4, sizes.max(axis=1)
    suspects = np.unique([np.argsort(it)[-_SUSPECTS:] for it in grounds])
    filters = np.moveaxis(np.abs(weight[suspects]), 1, -1).reshape(len(suspects), -1)
    length = run_length(filters.shape[1])
    filters = np.pad(filters / max(gains.max(), 1e-30), [(0, 0), (0, -filters.shape[1] % length)])
    terms = np.multiply.outer(_LEVELS * 1024, filters).astype(np.float32)
    runs = terms.reshape(len(_LEVELS), len(suspects), -1, length).astype(np.float16)
    errors = (runs.cumsum(axis=3)[..., -1].cumsum(axis=2)[..., -1] - terms.sum(axis=2)) / 1024
    typical = np.sqrt(np.square(errors / _LEVELS[:, None]).mean(axis=0))
    return bool(typical.max() <= _LARGEST_TYPICAL_ERROR)
