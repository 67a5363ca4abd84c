"""Winograd's F(m, r) by the Cook-Toom construction, in exact fractions."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convserve.checks import Array

Matrix = tuple[tuple[Fraction, ...], ...]


class Transforms(NamedTuple):
    """y = destination @ ((weight @ g) * (source @ d)) correlates r taps g with m + r - 1 inputs."""

    source: Matrix  # B transposed: (m + r - 1) x (m + r - 1)
    weight: Matrix  # G: (m + r - 1) x r
    destination: Matrix  # A transposed: m x (m + r - 1)


def default_points(count: int) -> tuple[Fraction, ...]:
    """0, then +-1, +-2, +-1/2, +-3, +-1/3 and so on. Reciprocals keep the powers balanced."""
    points = [Fraction(0), Fraction(1), Fraction(-1)]
    for size in range(2, count):
        points += [Fraction(size), Fraction(-size), Fraction(1, size), Fraction(-1, size)]
    return tuple(points[:count])


def _polynomial(roots: Sequence[Fraction], length: int) -> tuple[Fraction, ...]:
    """The coefficients of the monic polynomial with these roots, lowest power first."""
    terms = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        terms = [
            lower - root * term for lower, term in zip([Fraction(), *terms], terms, strict=False)
        ]
    return tuple(terms)


@cache
def transforms(outputs: int, taps: int, points: tuple[Fraction, ...] | None = None) -> Transforms:
    """F(outputs, taps) through `outputs + taps - 2` distinct points, and infinity last."""
    size = outputs + taps - 1
    points = default_points(size - 1) if points is None else points
    if len(set(points)) != size - 1 or len(points) != size - 1:
        raise ValueError(f"F({outputs}, {taps}) needs {size - 1} distinct points, not {points}")
    source, weight = [], []
    for point in points:
        others = [other for other in points if other != point]
        divisor = prod((point - other for other in others), start=Fraction(1))
        source.append(_polynomial(others, size))
        weight.append(tuple(point**power / divisor for power in range(taps)))
    source.append(_polynomial(points, size))
    weight.append(tuple(Fraction(power == taps - 1) for power in range(taps)))
    destination = tuple(
        (*(point**power for point in points), Fraction(power == outputs - 1))
        for power in range(outputs)
    )
    return Transforms(tuple(source), tuple(weight), destination)


def as_floats(matrix: Matrix) -> NDArray[np.float64]:
    return np.array(matrix, dtype=np.float64)


def transform_weights(weight: Array, rows: Transforms, columns: Transforms) -> NDArray[np.float32]:
    """[out, in, kh, kw] to [tile row, tile column, out, in], computed in float64."""
    both = np.kron(as_floats(rows.weight), as_floats(columns.weight))
    filters = weight.reshape(-1, both.shape[1])
    result = np.empty((len(both), len(filters)), np.float32)
    chunk = 4096  # keeps the float64 temporaries in cache
    for first in range(0, len(filters), chunk):
        result[:, first : first + chunk] = both @ filters[first : first + chunk].T
    return result.reshape(len(rows.weight), len(columns.weight), *weight.shape[:2])
