"""Every usable convolution algorithm and variant, on every device, against float64.

CONVSERVE_TEST_ALGORITHMS narrows it to a comma-separated list of names.
"""

import os
import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.check.bench import CandidateBench
from convserve.ir.constants import Constants
from convserve.ir.problems import Convolve
from convserve.ir.structure import Structure
from convserve.ir.tensors import REAL_DTYPES
from convserve.model.precision import TOLERANCES
from tests.support.cases import (
    ACTIVATIONS,
    CASES,
    GROUPINGS,
    SMALL,
    WINDOWS,
    case_problem,
    conv_problem,
    form_pairs,
    random_problem,
)
from tests.support.devices import open_test_device

BYTES_ONLY = ("whole_separable", "small_separable")  # test_filter_algorithms.py has these
CHOSEN = os.environ.get("CONVSERVE_TEST_ALGORITHMS", "")


def convolutions(device):
    solvers = [
        it for it in device.algorithms if it.solves is Convolve and it.name not in BYTES_ONLY
    ]
    return [it for it in solvers if not CHOSEN or it.name in CHOSEN.split(",")]


def builds_programs(device):
    """There each new geometry, form or variant costs a build, so random tests are fewer."""
    return device.info.name != "cpu"


def usable_forms(device, algorithm, problem, dtypes=("float32",)):
    pairs = form_pairs(device, problem.precision, dtypes)
    formed = (problem.in_forms(src, dst) for src, dst in pairs)
    return [it for it in formed if algorithm.takes(it) and algorithm.usable(it, device)]


def assert_right(bench, wanted, bound=None):
    for candidate in wanted:
        error, tolerance = bench.check(candidate)
        assert error <= (bound or tolerance), f"{candidate} on {bench.problem}"


def assert_meets_contract(device, problem, select=list, pick=None):
    """Runs what `select` keeps of each algorithm's variants, in its first forms or random ones."""
    benches = {}
    for algorithm in convolutions(device):
        if forms := usable_forms(device, algorithm, problem):
            formed = pick.choice(forms) if pick else forms[0]
            bench = benches[formed] = benches.get(formed) or CandidateBench(device, formed)
            wanted = select(candidates(device, formed, algorithm.name))
            assert_right(bench, wanted, TOLERANCES[problem.precision].standard)
    assert benches or CHOSEN


def first(variants):
    return variants[:1]


def example_for(device, algorithm, precisions=("fp32", "tf32", "fp16"), change=lambda it: it):
    """A small problem that the algorithm takes, in its first forms."""
    windows = sorted(WINDOWS, key=lambda window: window != "3x3")
    for precision, window, grouping in product(precisions, windows, GROUPINGS):
        problem = random_problem(window, grouping, 0, precision, plain=True)
        box = replace(problem, structure=Structure(1, box=True, mirror=1))
        problem = change(box if grouping == "separable" else problem)
        if forms := usable_forms(device, algorithm, problem):
            return forms[0]
    return None


def examples(device, precisions=("fp32", "tf32", "fp16"), change=lambda it: it):
    found = [(it, example_for(device, it, precisions, change)) for it in convolutions(device)]
    assert CHOSEN or any(problem for _, problem in found)
    return [(algorithm, problem) for algorithm, problem in found if problem]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.many_builds
def test_faults_that_other_engines_shipped(device_name, case):
    device = open_test_device(device_name, threads=1 + CASES.index(case) % 3)
    pick = None if builds_programs(device) else random.Random(case["id"])
    assert_meets_contract(device, case_problem(case), pick=pick)


@pytest.mark.parametrize("precision", ["fp32-strict", "tf32", "fp16"])
@pytest.mark.parametrize("case", [it for it in CASES if "fp" in it["id"]], ids=lambda it: it["id"])
def test_long_sums_at_each_precision(device, case, precision):
    every = not builds_programs(device) or device.info.is_gpu
    assert_meets_contract(device, case_problem(case, precision), list if every else first)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.many_builds
def test_random_layers(device_name, window):
    pick = random.Random(window)
    device = open_test_device(device_name)
    if builds_programs(device):
        groupings = GROUPINGS if device.info.is_gpu else [pick.choice(GROUPINGS)]
        for grouping in groupings:
            problem = random_problem(window, grouping, 0, pick.choice(list(TOLERANCES)))
            assert_meets_contract(device, problem, lambda variants: [pick.choice(variants)])
        return
    for seed, grouping in product(range(1 if SMALL else 4), GROUPINGS):
        device = open_test_device(device_name, threads=pick.randint(1, 4))
        problem = random_problem(window, grouping, seed, pick.choice(["fp32", *TOLERANCES]))
        assert_meets_contract(device, problem, pick=pick)


def test_every_algorithm_is_reached_with_every_variant(device):
    for algorithm in convolutions(device):
        problem = example_for(device, algorithm)
        assert problem, f"no test problem is usable by {algorithm.name}"
        assert_right(CandidateBench(device, problem), candidates(device, problem, algorithm.name))


def test_refinements(device):
    pick = random.Random(0)
    for algorithm, problem in examples(device):
        parent = pick.choice(candidates(device, problem, algorithm.name))
        wanted = refinements(device, problem, parent)
        if builds_programs(device) and not device.info.is_gpu:
            wanted = wanted[-1:]
        assert_right(CandidateBench(device, problem), wanted)


@pytest.mark.many_builds
def test_layouts_and_wire_types(device):
    pick = random.Random(0)
    for algorithm, problem in examples(device):
        forms = usable_forms(device, algorithm, problem, REAL_DTYPES)
        if builds_programs(device) or SMALL:
            forms = pick.sample(forms, min(len(forms), 6 if device.info.is_gpu or SMALL else 1))
        for formed in forms:
            variants = candidates(device, formed, algorithm.name)
            assert_right(CandidateBench(device, formed), [pick.choice(variants)])


def test_epilogues(device):
    for algorithm, problem in examples(device):
        for position, activation in enumerate(ACTIVATIONS):
            fused = replace(
                problem.with_residual() if position % 2 else problem, activation=activation
            )
            if position in (0, 5) or not builds_programs(device) or device.info.is_gpu:
                assert_right(
                    CandidateBench(device, fused), first(candidates(device, fused, algorithm.name))
                )


def test_weights_sent_with_the_call(device):
    for algorithm, problem in examples(device, change=Convolve.with_call_weights):
        assert_right(
            CandidateBench(device, problem), first(candidates(device, problem, algorithm.name))
        )


def test_a_nan_stays_in_its_own_image_and_survives_the_activation(device):
    for algorithm, single in examples(
        device, change=lambda it: replace(it, activation=ACTIVATIONS[1])
    ):
        problem = single.with_shapes((3, *single.input_shape[1:]), (3, *single.output_shape[1:]))
        reads = problem.sample_reads()
        reads[0][1] = np.nan
        bench = CandidateBench(device, problem, reads=reads)
        for candidate in candidates(device, problem, algorithm.name):
            bench.run(candidate)
            y = problem.dst.restore(bench.output, problem.output_shape)
            assert np.isfinite(y[[0, 2]]).all(), candidate
            assert np.isnan(y[1]).any(axis=(1, 2)).all(), candidate


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_nan_or_an_infinity_stays_in_its_windows(device, precision):
    """The check wants NaN and infinity exactly where the reference has them."""
    if builds_programs(device):
        pytest.skip("tests/engine/opencl/test_non_finite.py covers OpenCL")
    pick = random.Random(precision)
    for window, grouping in product(WINDOWS, ["few", "dense"] if SMALL else GROUPINGS):
        problem = random_problem(window, grouping, 1, precision)
        reads = problem.sample_reads()
        for value in (np.nan, pick.choice([np.inf, -np.inf])):
            reads[0][tuple(map(pick.randrange, reads[0].shape))] = value
        for algorithm in convolutions(device):
            if forms := usable_forms(device, algorithm, problem):
                formed = pick.choice(forms)
                wanted = pick.choice(candidates(device, formed, algorithm.name))
                assert_right(CandidateBench(device, formed, reads=reads), [wanted])


def test_strict_keeps_a_nan_in_its_windows_and_small_integers_exact(device):
    numbers = np.random.default_rng(0)
    for algorithm, problem in examples(device, ["fp32-strict"]):
        x = numbers.integers(-8, 9, problem.input_shape).astype(np.float32)
        x[0, 0, -1, -1], x[-1, -1, 0, 0] = np.nan, np.inf
        weight = numbers.choice([-3, -2, -1, 1, 2, 3], problem.weight_shape).astype(np.float32)
        arrays = [weight, np.arange(problem.out_channels, dtype=np.float32)]
        constants = Constants(object(), weight.nbytes, arrays.copy)
        bench = CandidateBench(device, replace(problem, structure=Structure()), constants, [x])
        for candidate in candidates(device, bench.problem, algorithm.name):
            assert bench.check(candidate).error == 0, candidate


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(("channels", "kernel"), [(1, 3), (64, 3), (512, 1), (1, 31)])
def test_equal_terms_stay_within_the_share_of_scale(device, precision, channels, kernel):
    """Rounding errors that cancel on random data add up here, at a scale near fp16's limit."""
    size = kernel + 5
    problem = conv_problem((1, channels, size, size), 16, (kernel, kernel), precision)
    x = np.full(problem.input_shape, 15000 / 7, np.float32)
    weight = np.full(problem.weight_shape, 7 / problem.fan_in, np.float32)
    constants = Constants(object(), weight.nbytes, lambda: [weight, np.zeros(16, np.float32)])
    for algorithm in convolutions(device):
        for formed in first(usable_forms(device, algorithm, problem)):
            wanted = first(candidates(device, formed, algorithm.name))
            bound = 15000 * TOLERANCES[precision].share_of_scale
            assert_right(CandidateBench(device, formed, constants, [x]), wanted, bound)
