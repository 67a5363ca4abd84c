import random
from fractions import Fraction

import numpy as np
import pytest

from convserve.engine.backend.cook_toom import as_floats, transform_weights, transforms


def times(matrix, vector):
    return [sum(a * b for a, b in zip(row, vector, strict=True)) for row in matrix]


@pytest.mark.parametrize("outputs", range(1, 9))
@pytest.mark.parametrize("taps", range(1, 8))
def test_the_transforms_correlate_exactly(outputs, taps):
    pick = random.Random(0)
    signal = [Fraction(pick.randint(-99, 99), 7) for _ in range(outputs + taps - 1)]
    weights = [Fraction(pick.randint(-99, 99), 3) for _ in range(taps)]
    source, weight, destination = transforms(outputs, taps)
    products = [a * b for a, b in zip(times(weight, weights), times(source, signal), strict=True)]
    windows = [signal[first : first + taps] for first in range(outputs)]
    assert times(destination, products) == times(windows, weights)


def test_repeated_points_are_refused():
    with pytest.raises(ValueError, match="3 distinct points"):
        transforms(2, 3, (Fraction(0), Fraction(1), Fraction(1)))


def test_weights_are_transformed_along_both_axes():
    weight = np.random.default_rng(0).standard_normal((70, 61, 3, 5), np.float32)
    rows, columns = transforms(4, 3), transforms(2, 5)
    expected = np.einsum(
        "ai,ocij,bj->aboc", as_floats(rows.weight), weight, as_floats(columns.weight)
    )
    np.testing.assert_allclose(transform_weights(weight, rows, columns), expected, atol=1e-6)
