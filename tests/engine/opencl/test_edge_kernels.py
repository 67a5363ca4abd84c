"""The kernels for integrated GPUs: their whole search space, and what the cost model picks."""

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.backend.resource import Unlimited
from convserve.engine.check.bench import CandidateBench
from convserve.engine.planning.planner import Planner
from convserve.engine.tune.cache import TuningCache
from convserve.ir.constants import Constants
from convserve.model.precision import TOLERANCES
from tests.support.cases import conv_problem
from tests.support.devices import open_test_device
from tests.support.opencl import in_own_forms, search_space, stand_in, tiny_problems


def assert_whole_space_is_right(device, name, problem):
    formed = in_own_forms(device, name, problem)
    bench = CandidateBench(device, formed)
    for candidate in search_space(device, name, formed):
        assert bench.check(candidate).passed, candidate


@pytest.mark.parametrize(
    ("name", "case"), [("direct", "3x3"), ("pointwise", "1x1"), ("depthwise", "depthwise")]
)
def test_every_register_tile_and_work_size(name, case):
    assert_whole_space_is_right(open_test_device("opencl"), name, tiny_problems()[case])


def test_every_subgroup_block_and_split():
    device = open_test_device("opencl")
    if not device.traits.subgroups:
        pytest.skip("needs Intel's subgroups: scripts/test-opencl.sh")
    assert_whole_space_is_right(device, "subgroup", conv_problem((2, 131, 3, 9), 19, (3, 3)))


def test_half_precision_multiplies_in_half_where_the_device_can():
    device = open_test_device("opencl")
    for name, case in (
        ("direct", "3x3"),
        ("depthwise", "depthwise"),
        ("subgroup", "1x1"),
        ("subgroup", "few"),
    ):
        if problem := in_own_forms(device, name, tiny_problems("fp16")[case]):
            candidate = candidates(device, problem, name)[-1]
            assert candidate.variant.half == device.traits.half_arithmetic
            assert CandidateBench(device, problem).check(candidate).passed, candidate


def test_a_nan_stays_in_its_group_when_groups_share_a_block():
    device = open_test_device("opencl")
    problem = in_own_forms(device, "direct", tiny_problems()["ragged groups"])
    reads = [np.ones(it.shape, np.float32) for it in problem.reads]
    reads[0][0, 2] = np.nan
    bench = CandidateBench(device, problem, reads=reads)
    bench.run(candidates(device, problem, "direct")[0])
    spoiled = np.isnan(problem.dst.restore(bench.output, problem.output_shape)).any(axis=(0, 2, 3))
    assert np.flatnonzero(spoiled).tolist() == [3, 4, 5]


def test_a_strict_sum_of_a_million_equal_terms_keeps_the_contract():
    device = open_test_device("opencl")
    problem = conv_problem((1, 1024, 32, 32), 1, (32, 32), "fp32-strict")
    problem = in_own_forms(device, "direct", problem)
    weight = np.full(problem.weight_shape, 0.7 / problem.fan_in, np.float32)
    constants = Constants(object(), weight.nbytes, lambda: [weight, np.zeros(1, np.float32)])
    bench = CandidateBench(
        device, problem, constants, [np.full(problem.input_shape, 1.3, np.float32)]
    )
    assert bench.check(candidates(device, problem, "direct")[-1]).error <= 1e-5 * 0.7 * 1.3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("channels", [64, 512])
def test_winograd_meets_the_contract_when_all_channels_are_alike(channels, precision):
    """Every term of a sum then rounds the same way, and the destination transform magnifies it."""
    device, numbers = open_test_device("opencl"), np.random.default_rng(0)
    problem = conv_problem((1, channels, 24, 24), 8, (3, 3), precision)
    image = numbers.choice([-1, 1], (24, 24)) * numbers.uniform(0.9, 1, (24, 24))
    x = np.broadcast_to(image, problem.input_shape).astype(np.float32)
    weight = np.zeros(problem.weight_shape, np.float32)
    for output, tap in enumerate(numbers.integers(0, 3, (8, 2))):
        weight[output, :, *tap] = numbers.uniform(0.9, 1) / channels
    constants = Constants(object(), weight.nbytes, lambda: [weight, np.zeros(8, np.float32)])
    for name in "winograd", "subgroup_winograd":
        if formed := in_own_forms(device, name, problem):
            bench = CandidateBench(device, formed, constants, [x])
            for candidate in {
                it.variant.outputs: it for it in candidates(device, formed, name)
            }.values():
                error = bench.check(candidate).error
                assert error <= TOLERANCES[precision].share_of_scale, candidate


@pytest.mark.parametrize("family", ["mali", "adreno", "intel"])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "groups", "expected", "on_intel"),
    [
        ((1, 128, 28, 28), 128, 3, 1, "winograd", "subgroup_winograd"),
        ((1, 3, 224, 224), 64, 7, 1, "direct", "subgroup"),
        ((1, 256, 14, 14), 512, 1, 1, "pointwise", "subgroup"),
        ((1, 48, 35, 35), 64, 5, 1, "direct", "subgroup"),
        ((1, 144, 56, 56), 144, 3, 144, "depthwise", "depthwise"),
    ],
)
def test_the_cost_model_picks_the_family_made_for_the_layer(
    family, shape, outputs, kernel, groups, expected, on_intel
):
    device = stand_in(family)
    tuner = Planner(device, TuningCache(), Unlimited()).tuner
    problem = conv_problem(shape, outputs, (kernel, kernel), groups=groups, padding=kernel // 2)
    choices = (tuner.modelled(problem.in_forms(it, it)) for it in device.forms("fp32"))
    picked = min(choices, key=lambda it: it.seconds).candidate.algorithm.name
    assert picked == (on_intel if family == "intel" else expected)


def test_subgroups_split_the_channels_only_when_the_device_would_idle():
    device = stand_in("intel")
    tuner = Planner(device, TuningCache(), Unlimited()).tuner

    def split(size):
        problem = in_own_forms(device, "subgroup", conv_problem((1, 512, size, size), 64, (1, 1)))
        return tuner.modelled(problem, "subgroup").candidate.variant.split

    assert (split(4), split(64)) == (4, 1)
