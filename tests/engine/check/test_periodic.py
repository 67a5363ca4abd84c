"""Checking a large convolution against the reference of a small one."""

import random

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.check import periodic
from convserve.engine.check.bench import CandidateBench
from convserve.ir import reference
from convserve.ir.problems.window import PADDING_MODES
from tests.support.cases import conv_problem, form_pairs
from tests.support.devices import open_test_device


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(periodic, "_FEWEST_PRODUCTS", 0)


def spread(array, picks):
    return array[:, :, picks[0]][:, :, :, picks[1]]


@pytest.mark.parametrize("seed", range(24))
def test_the_short_result_spreads_into_the_whole_one(seed):
    pick = random.Random(seed)
    kernel, stride, dilation = ([pick.randint(1, n) for _ in "yx"] for n in (5, 3, 3))
    window = {"stride": stride, "dilation": dilation, "padding_mode": PADDING_MODES[seed % 4]}
    shape, pads = (2, 2, pick.randint(14, 200), 190), [pick.randint(0, 7) for _ in range(4)]
    problem = conv_problem(shape, 2, tuple(kernel), padding=pads, **window).with_residual()
    abridged, constants = periodic.Abridged(problem), problem.sample_constants()
    assert abridged.short.operations < problem.operations
    short = abridged.sample_reads()
    whole = [spread(short[at], abridged.read_picks(at, it)) for at, it in enumerate(problem.reads)]
    result = spread(reference.solve(abridged.short, short, constants), abridged.result_picks())
    np.testing.assert_allclose(result, reference.solve(problem, whole, constants), atol=1e-12)


def test_one_wrong_value_anywhere_shows_in_every_form():
    device = open_test_device("cpu")
    plain = conv_problem((4, 5, 70, 50), 6, (3, 3), padding=1)
    for forms in form_pairs(device, "fp32"):
        problem = plain.in_forms(*forms)
        for candidate in candidates(device, problem)[:1]:
            bench = CandidateBench(device, problem)
            assert bench.check(candidate).passed
            bench.output.flat[bench.output.size * 7 // 8] += 1
            assert bench._error() > 0.9
