"""Which problems the filters that work down an image and then across it can take."""

import numpy as np

from convserve.checks import Array
from convserve.ir.problems import Convolve, Pool
from convserve.ir.structure import factors

_LONGEST_SUM = 4096  # of floats, that keeps to fp32's bound on any data


def _is_plane_filter(problem: Convolve) -> bool:
    return (
        problem.in_channels == problem.groups == problem.out_channels
        and problem.stride == problem.dilation == (1, 1)
        and problem.precision != "fp32-strict"
    )


def is_low_rank(problem: Convolve) -> bool:
    rank = problem.structure.rank
    return 0 < rank * sum(problem.kernel) <= _LONGEST_SUM and _is_plane_filter(problem)


def may_redo(problem: Convolve) -> bool:
    """Terms of both signs make a NaN of an infinity, so such sums are made again directly."""
    return problem.structure.rank > 1 and problem.src.dtype.startswith("float")


def is_box(problem: Convolve) -> bool:
    return problem.structure.box and is_low_rank(problem)


def is_running_extreme(problem: Pool) -> bool:
    plain = problem.stride == problem.dilation == (1, 1) and not problem.is_global
    return plain and problem.kind != "average" and problem.writes.is_real


def box_weights(weight: Array, bias: Array) -> list[Array]:
    """One tap of each filter, and the bias."""
    return [weight[:, 0, 0, 0].copy(), bias]


def terms(weight: Array, rank: int) -> list[Array]:
    """The columns and the rows. A column's sum of |w| is under a half, so that neither its sums nor
    those of two mirrored taps can overflow.
    """
    columns, rows = factors(weight, rank)
    scale = 2.0 ** (np.frexp(np.abs(columns).sum(2, keepdims=True))[1] + 1)
    return [(columns / scale).astype(np.float32), (rows * scale).astype(np.float32)]
