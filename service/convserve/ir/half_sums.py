"""How a convolution's terms are added in half precision, and how far off that can be.

The terms, in [tap][channel] order, are cut into runs. Each run is summed from zero, and the
runs' sums are then added. Short runs have an error that `worst_errors` bounds for any input.
Long ones are faster, and rely on rounding errors falling both ways; `rounds_evenly` finds the
weights for which they do not.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.ir.tensors import ceil_div, round_up

FAINT = 2.0**-9  # an image with no larger value is run in fp32
LONGEST_SINGLE_RUN = 64
_LONGEST_RUN = 256
_ROUNDING = 2.0**-11  # of a normal half, at most
_SUBNORMAL_ROUNDING = 2.0**-25
# Of the largest filter's sum of |w|. Errors that fall either way come to 1e-3 at most.
_LARGEST_TYPICAL_ERROR = 1.8e-3
_LARGEST_SUM = 0.75  # of the same: a bright picture brings such a filter's sums near the scale
_LEVELS = 2 ** (np.arange(8) / 8 + 0.03)  # of the trial inputs, spread over one power of two
_SUSPECTS = 4  # filters that are tried, for each ground of suspicion


class Order(NamedTuple):
    """The runs of a span are added in half, and the spans in float."""

    run: int  # terms
    span: int  # terms; a whole number of runs

    def roundings(self, terms: int) -> Array:
        """For each term: its input's, those of the sums that hold it, and the result's."""
        at = np.arange(terms)
        run_end = np.minimum(at - at % self.run + self.run, terms)
        runs = -(-np.minimum(self.span, terms - (at - at % self.span)) // self.run)
        return np.asarray(run_end - at + runs - np.maximum(at % self.span // self.run, 1) + 2)


def worst_errors(filters: Array, orders: Sequence[Order]) -> Array:
    """A bound for each order, as a share of the contract's scale. `filters` is [output, term].

    A rounding moves a sum by at most `_ROUNDING` of its terms' sizes, or else by a subnormal step.
    """
    sizes, terms = np.abs(filters), filters.shape[1]
    growth = (1 + _ROUNDING) ** np.column_stack([it.roundings(terms) for it in orders])
    halves = sizes.astype(np.float16).astype(np.float32)
    errors = halves @ (growth - 1).astype(np.float32) + np.abs(halves - sizes).sum(1, keepdims=True)
    subnormal = terms * _SUBNORMAL_ROUNDING / FAINT
    in_floats = [terms / it.span * 2.0**-24 for it in orders]
    gain = max(sizes.sum(axis=1).max(), 1e-30)
    return np.asarray((errors.max(axis=0) + subnormal) / gain + in_floats)


def in_term_order(weight: Array) -> Array:
    """As [output, term]."""
    return np.moveaxis(weight, 1, -1).reshape(len(weight), -1)


def run_length(terms: int) -> int:
    """Longer sums get longer runs, since each run's error is then a smaller share of the whole."""
    runs = max(math.ceil(math.sqrt(terms / LONGEST_SINGLE_RUN)), ceil_div(terms, _LONGEST_RUN))
    return round_up(ceil_div(terms, runs), 4)


def rounds_evenly(weight: Array) -> bool:
    """Tries the likeliest filters to fail on the worst inputs: those with their weights' signs.

    Equal terms all round the same way, as do many small terms after a large one.
    """
    sizes = np.abs(weight).reshape(len(weight), -1)
    gains, energies = sizes.sum(axis=1), np.einsum("ij,ij->i", sizes, sizes)
    one_sided = np.abs(weight.sum(axis=(1, 2, 3))).max() > _LARGEST_SUM * gains.max()
    if one_sided and sizes.shape[1] > LONGEST_SINGLE_RUN:
        return False
    flatness = gains**2 / np.maximum(energies, 1e-30)
    grounds = gains, gains * (flatness / sizes.shape[1]) ** 4, sizes.max(axis=1)
    suspects = np.unique([np.argsort(it)[-_SUSPECTS:] for it in grounds])
    filters = in_term_order(np.abs(weight[suspects]))
    length = run_length(filters.shape[1])
    filters = np.pad(filters / max(gains.max(), 1e-30), [(0, 0), (0, -filters.shape[1] % length)])
    terms = np.multiply.outer(_LEVELS * 1024, filters).astype(np.float32)
    runs = terms.reshape(len(_LEVELS), len(suspects), -1, length).astype(np.float16)
    errors = (runs.cumsum(axis=3)[..., -1].cumsum(axis=2)[..., -1] - terms.sum(axis=2)) / 1024
    typical = np.sqrt(np.square(errors / _LEVELS[:, None]).mean(axis=0))
    return bool(typical.max() <= _LARGEST_TYPICAL_ERROR)
