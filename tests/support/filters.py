"""Small layers and inputs of whole numbers, whose right results are known exactly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import convserve as cs


def whole_numbers(shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def small_layer(seed=0, channels=2):
    return cs.Conv2d(whole_numbers((channels, channels, 3, 3), seed), padding=1)


def small_input(seed=0, size=6, channels=2):
    return whole_numbers((1, channels, size, size), seed)


def correlate(layer, x):
    """What a `small_layer` should give."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, layer.weight)


def assert_result(y, layer, x):
    """Any other layer or input is out by at least 1."""
    np.testing.assert_allclose(y, correlate(layer, x), rtol=0, atol=0.01)
