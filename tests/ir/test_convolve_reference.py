import numpy as np
import pytest

from convserve.ir.problems import convolve
from convserve.ir.problems.window import PADDING_MODES
from tests.support.cases import conv_problem


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_the_transform_for_large_kernels_gives_what_the_taps_give(mode, monkeypatch):
    window = {"stride": (2, 3), "dilation": (1, 2), "padding": (1, 4, 3, 0), "padding_mode": mode}
    problem = conv_problem((2, 4, 11, 14), 6, (5, 4), groups=2, **window)
    reads, constants = problem.sample_reads(), problem.sample_constants()
    by_taps = problem.reference(reads, constants)
    monkeypatch.setattr(convolve, "_MOST_TAPS", 1)
    by_transform = problem.reference(reads, constants)
    assert 0 < np.abs(by_transform - by_taps).max() < 1e-12
