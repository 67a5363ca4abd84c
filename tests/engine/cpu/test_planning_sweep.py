"""Every valid layer plans: thousands of seeded geometries, of which a sample is run."""

import random

import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice
from convserve.ir.tensors import Form
from tests.support.cases import conv_problem


def random_layer(pick):
    kernel = [pick.choice([1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 14, 17]) for _ in range(2)]
    stride, dilation = (
        [pick.choice(it) for _ in range(2)] for it in ([1, 1, 2, 3, 4, 7], [1, 1, 1, 2, 3])
    )
    pads = [pick.randint(0, kernel[i % 2]) for i in range(4)]
    size = [(kernel[i] - 1) * dilation[i] + pick.randint(1, 20) for i in (0, 1)]
    groups, inputs, outputs = pick.choice([1, 1, 2, 5]), pick.choice([1, 3, 8]), pick.randint(1, 20)
    shape = pick.randint(1, 2), groups * inputs, *size
    geometry = {"stride": stride, "dilation": dilation, "padding": pads}
    problem = conv_problem(shape, groups * outputs, kernel, groups=groups, **geometry)
    return problem.in_forms(*(Form(pick.choice(["nchw", "nhwc"])) for _ in range(2)))


@pytest.mark.parametrize("seed", range(3))
def test_every_candidate_of_every_layer_is_costed_and_described(seed):
    pick, device = random.Random(seed), CpuDevice(threads=1 + seed)
    for count in range(1000):
        problem = random_layer(pick)
        found = candidates(device, problem)
        assert found, problem
        for it in found:
            assert it.algorithm.cost(problem, it.variant, device) > 0
            assert it.algorithm.plan(problem, it.variant, device).launches
        if count % 10 == 0:
            bench = CandidateBench(device, problem)
            for it in {it.algorithm: it for it in found}.values():
                assert bench.check(it).passed, (it, problem)


@pytest.mark.parametrize("kernel", [(1, 6), (6, 1), (6, 6)])
def test_filters_one_tap_short_of_a_winograd_form(kernel):
    device, problem = CpuDevice(threads=1), conv_problem((1, 8, 20, 20), 8, kernel)
    bench = CandidateBench(device, problem)
    assert all(bench.check(it).passed for it in candidates(device, problem))
