"""What filters of one input channel have in them that an algorithm can use."""

import math
from typing import NamedTuple

import numpy as np

from convserve.checks import Array

MOST_RANK = 4  # with more terms, a Fourier transform is quicker
# What the terms may leave out, as a share of a filter's sum of |w| and of its norm. It is a few
# float32 roundings, and a small part of the accuracy contract.
_TOLERANCE = 2e-6
_MOST_UNSIGNED = 257  # times 255, the largest uint16
_MOST_GROWTH = 8  # of the terms' sum of |w| over the filter's, which magnifies roundings


class Structure(NamedTuple):
    """It holds for every filter of a layer."""

    rank: int = 0  # it is the sum of this many products of a column and a row; 0 if of too many
    box: bool = False  # all its taps are equal
    mirror: int = 0  # 1 if each row reads the same backwards, -1 if so with its sign changed
    alike: bool = False  # it is the first filter again, with the same bias
    whole: bool = False  # it is alike, and has `whole_factors`
    int16: bool = False  # and then its results on bytes are int16: no fractions, and no bias
    mean: bool = False  # or they are weighted means, whose divisor 16 bits can apply exactly

    def sample(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Standard normal filters and biases, made to have this structure."""
        if self.whole:
            weight = np.sign(weight)
        if self.rank:
            weight = weight[..., : self.rank] @ weight[::-1, :, ::-1][:, :, : self.rank]
        if self.box:
            weight = np.broadcast_to(weight[..., :1, :1], weight.shape)
        if self.mirror:
            side = np.sign(np.arange(width := weight.shape[3], dtype=np.float32) * 2 + 1 - width)
            weight = np.where(side < 0, weight, weight[..., ::-1]) * (
                1 if self.mirror > 0 else side
            )
        if self.alike:
            weight, bias = (np.broadcast_to(it[:1], it.shape) for it in (weight, bias))
        if self.mean:
            weight = np.abs(weight) / np.abs(weight[0]).sum()
        if self.int16 or self.mean:
            return np.ascontiguousarray(weight), np.zeros_like(bias)
        return weight / math.sqrt(weight[0].size), np.ascontiguousarray(bias)


NO_STRUCTURE = Structure()


def factors(weight: Array, rank: int) -> tuple[Array, Array]:
    """Columns [out, rank, kh] and rows [out, rank, kw], in float64.

    Each term passes through the largest tap that the earlier ones leave, so whole numbers tend to
    stay exact, and a mirrored filter has mirrored rows.
    """
    rest = weight[:, 0].astype(np.float64)
    each, columns, rows = np.arange(len(rest)), [], []
    for _ in range(rank):
        row, column = np.divmod(np.abs(rest).reshape(len(each), -1).argmax(1), rest.shape[2])
        pivot = rest[each, row, column]
        columns.append(rest[each, :, column] / np.where(pivot == 0, 1, pivot)[:, None])
        rows.append(rest[each, row])
        rest -= columns[-1][:, :, None] * rows[-1][:, None, :]
    return np.stack(columns, 1), np.stack(rows, 1)


def _has_rank(weight: Array, rank: int) -> bool:
    filters = weight[:, 0].astype(np.float64)
    columns, rows = factors(weight, rank)
    error, size = np.abs(columns.swapaxes(1, 2) @ rows - filters), np.abs(filters)
    terms = (np.abs(columns).sum(2) * np.abs(rows).sum(2)).sum(1)
    return bool(
        (error.sum((1, 2)) <= _TOLERANCE * size.sum((1, 2))).all()
        and (np.square(error).sum((1, 2)) <= _TOLERANCE**2 * np.square(size).sum((1, 2))).all()
        and (terms <= _MOST_GROWTH * size.sum((1, 2))).all()
    )


def whole_factors(weight: Array) -> tuple[Array, Array, float] | None:
    """The first filter as a column and a row of whole numbers, and a multiple of their product.

    None unless its sums of 8-bit values fit 16 bits: signed ones, if it has negative taps.
    """
    column, row = (it[0, 0] for it in factors(weight[:1], 1))
    wholes, multiples = [], np.arange(1, _MOST_UNSIGNED + 1)[:, None]
    for taps in (column, row):
        if not 0 < np.count_nonzero(taps) <= _MOST_UNSIGNED:
            return None
        shares = taps / taps[np.abs(taps).argmax()]
        scaled = multiples * shares[shares != 0]
        fits = (np.abs(scaled - np.rint(scaled)) <= _TOLERANCE / 4 * np.abs(scaled)).all(1)
        if not fits.any():
            return None
        wholes.append(np.rint(shares * (fits.argmax() + 1)))
    product = np.outer(*wholes)
    above, below = product.clip(0).sum(), -product.clip(max=0).sum()
    signed = max(above, below) <= _MOST_UNSIGNED // 2
    if not signed and (below or above > _MOST_UNSIGNED):
        return None
    scale = float(row[np.abs(row).argmax()] / product.max())
    sign = np.sign(scale) if signed else 1  # so that Sobel's multiple is 1
    return wholes[0], sign * wholes[1], sign * scale


def _is_mean(column: Array, row: Array, scale: float) -> bool:
    divisor = column.sum() * row.sum()
    exact = 1 < divisor <= 128 or divisor == 256
    return bool(exact and min(*column, *row) >= 0 and abs(scale * divisor - 1) <= _TOLERANCE)


def structure_of(weight: Array, bias: Array) -> Structure:
    alike = bool((weight == weight[:1]).all() and (bias == bias[0]).all())
    first, filters = weight[:1], weight[:1] if alike else weight
    ranks = range(1, max(1, min(MOST_RANK, (min(weight.shape[2:]) - 1) // 2)) + 1)
    rank = next((it for it in ranks if _has_rank(first, it) and _has_rank(filters, it)), 0)
    if not rank:
        return Structure(alike=alike)
    mirror = next((sign for sign in (1, -1) if (filters == sign * filters[..., ::-1]).all()), 0)
    box = bool((filters == filters[..., :1, :1]).all())
    whole = whole_factors(first) if alike and rank == 1 else None
    fits = bool(np.maximum(first, 0).sum() <= _MOST_UNSIGNED // 2)
    int16 = whole is not None and whole[2] == 1 and fits and not bias.any()
    mean = whole is not None and _is_mean(*whole) and not bias.any()
    return Structure(rank, box, mirror, alike, whole is not None, int16, mean)
