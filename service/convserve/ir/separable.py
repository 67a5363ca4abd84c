"""Filters that are a column times a row, such as a Gaussian blur."""

import numpy as np

from convserve.checks import Array

# Of a filter's sum of |w|: a few float32 roundings, and a small part of the accuracy contract.
_TOLERANCE = 1e-6


def factors(weight: Array) -> tuple[Array, Array]:
    """The column [out, kh] and row [out, kw] through each filter's largest tap, in float64."""
    filters = weight[:, 0].astype(np.float64)
    each = np.arange(len(filters))
    row, column = np.divmod(np.abs(filters).reshape(len(each), -1).argmax(1), filters.shape[2])
    pivot = filters[each, row, column]
    return filters[each, :, column] / np.where(pivot == 0, 1, pivot)[:, None], filters[each, row]


def is_separable(weight: Array) -> bool:
    columns, rows = factors(weight)
    error = np.abs(columns[:, :, None] * rows[:, None, :] - weight[:, 0]).sum((1, 2))
    return bool((error <= _TOLERANCE * np.abs(weight).sum((1, 2, 3), dtype=np.float64)).all())
