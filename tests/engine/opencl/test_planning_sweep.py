"""Every valid layer plans on every kind of GPU. Nothing here is compiled."""

import math
import random

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates, refinements
from convserve.ir.problems.window import PADDING_MODES
from convserve.model.precision import TOLERANCES
from tests.support.cases import conv_problem, form_pairs
from tests.support.opencl import REPORTS, stand_in

LAYERS = 200  # for each kind of GPU


def random_layer(pick):
    def two(*choices):
        return pick.choice(choices), pick.choice(choices)

    kernel = two(1, 1, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8, 9, 11, 15, 31)
    stride, dilation = two(1, 1, 1, 1, 2, 2, 3, 4, 7, 16), two(1, 1, 1, 1, 2, 3, 6, 24)
    if pick.random() < 0.4:
        stride = 1, 1
    reach = (np.subtract(kernel, 1) * dilation + 1).tolist()
    pads = [
        pick.choice([0, reach[i % 2] // 2, pick.randint(0, reach[i % 2] + 2)]) for i in range(4)
    ]
    mode = pick.choice(["zeros", "zeros", *PADDING_MODES])
    least = [max(reach[i] - pads[i] - pads[i + 2], 1) for i in (0, 1)]
    if mode != "zeros":
        least = [max(least[i], pads[i] + 1, pads[i + 2] + 1) for i in (0, 1)]
    size = [n + pick.randint(0, pick.choice([0, 3, 30, 300])) for n in least]
    groups = pick.choice([1, 1, 1, 2, 3, 8, 32])
    inputs, outputs = two(1, 1, 2, 3, 4, 7, 8, 16, 17, *([64, 130] if groups == 1 else []))
    shape = pick.choice([1, 1, 2, 5, 32]), groups * inputs, *size
    geometry = {"stride": stride, "dilation": dilation, "padding": pads, "padding_mode": mode}
    precision = pick.choice(list(TOLERANCES))
    problem = conv_problem(shape, groups * outputs, kernel, precision, groups, **geometry)
    problem = problem.with_residual() if pick.random() < 0.3 else problem
    return problem.with_call_weights() if pick.random() < 0.05 else problem


def assert_plans(device, problem, candidate):
    algorithm, asked = candidate.algorithm, (problem, candidate.variant, device)
    assert 0 < algorithm.cost(*asked) < math.inf
    assert algorithm.growth(*asked) > 0
    for launch in algorithm.plan(*asked).launches:
        assert min(launch.grid) > 0
        assert device.traits.fits(launch.local), candidate


@pytest.mark.parametrize("name", REPORTS)
def test_random_layers(name):
    device, pick, planned = stand_in(name), random.Random(name), set()
    for position in range(LAYERS):
        problem = random_layer(pick)
        src, dst = pick.choice(form_pairs(device, problem.precision))
        problem = problem.in_forms(src, dst)
        found = candidates(device, problem)
        assert found, problem
        if position % 4 == 0:
            found += refinements(device, problem, pick.choice(found))
        for candidate in found:
            assert_plans(device, problem, candidate)
            planned.add(candidate.algorithm.name)
    assert planned >= {"direct", "depthwise", "implicit_gemm", "winograd_gemm", "stencil"}
