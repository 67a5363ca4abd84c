"""The depthwise, separable, direct and grouped kernels, where small random layers do not reach."""

import random
from dataclasses import replace

import numpy as np
import pytest

import convserve as cs
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.ir import reference
from convserve.ir.constants import Constants
from convserve.ir.problems.window import PADDING_MODES
from convserve.ir.structure import Structure
from convserve.ir.tensors import REAL_DTYPES, Form
from convserve.model.precision import TOLERANCES
from tests.support.cases import ACTIVATIONS, SMALL, conv_problem
from tests.support.devices import device_names, open_test_device, prepare_on
from tests.support.walls import against_a_wall

NAMES = ("depthwise", "depthwise_nhwc", "separable", "direct", "grouped", "direct_winograd")
NCHW, NHWC = Form("nchw"), Form("nhwc")

pytestmark = pytest.mark.parametrize("cpu", [it for it in device_names() if it.startswith("cpu")])


def light_candidates(device, problem):
    found = [it for name in NAMES for it in candidates(device, problem, name)]
    assert found, problem
    return found


def assert_right_and_in_bounds(device, problem, select=list):
    reads = problem.sample_reads()
    inputs = [it.form.arrange(values) for it, values in zip(problem.reads, reads, strict=True)]
    bench = CandidateBench(device, problem, reads=reads)
    for candidate in select(light_candidates(device, problem)):
        assert bench.check(candidate).passed, f"{candidate} on {problem}"
        execution = bench.bind(candidate)
        beyond = execution.worker.arena(execution.plan.arena_bytes + 4096)[-4096:]
        execution.worker.poison()
        for side in ("start", "end"):
            output = against_a_wall(np.zeros_like(bench.output), side)
            execution.run([against_a_wall(it, side) for it in inputs], [output])
            np.testing.assert_array_equal(output, bench.output)
        assert (beyond == 0xFF).all(), f"{candidate} overran its scratch on {problem}"
        execution.worker.trim()


def random_light_problem(pick):
    groups, depth, outputs = pick.choice(
        [
            (pick.choice([1, 2, 3, 8, 19, 32]), 1, 1),
            (pick.choice([1, 3, 16]), 1, pick.randint(1, 3)),
            (pick.randint(1, 3), pick.randint(2, 4), pick.randint(1, 20)),
        ]
    )
    size, stride = pick.choice([2, 3, 3, 3, 5, 7]), pick.choice([1, 1, 2])
    kernel, dilation = (size, size), (1, 1)
    if pick.random() < 0.3:
        kernel, stride = (pick.randint(1, 9), pick.randint(1, 9)), pick.choices([1, 2, 3], k=2)
        dilation = pick.choices([1, 1, 2, 3], k=2)
    mode = pick.choice(["zeros"] * 4 + list(PADDING_MODES))
    pads = [pick.choice([0, 1, 1, 2, size // 2, 20 if mode == "zeros" else 3]) for _ in range(4)]
    least = [max(4, (kernel[i] - 1) * dilation[i] + 1) for i in (0, 1)]
    shape = pick.randint(1, 2), groups * depth, *(it + pick.randint(0, 30) for it in least)
    geometry = {"stride": stride, "dilation": dilation, "padding": pads, "padding_mode": mode}
    layout, is_plain = pick.choice(["nchw", "nhwc"]), pick.random() < 0.6
    src, dst = (
        Form(layout) if is_plain else Form(pick.choice([layout, "nhwc"]), pick.choice(REAL_DTYPES))
        for _ in range(2)
    )
    call_weights = pick.random() < 0.15
    problem = conv_problem(shape, groups * outputs, kernel, groups=groups, **geometry)
    activation = pick.choice(ACTIVATIONS[:3] if is_plain else ACTIVATIONS)
    problem = replace(problem.in_forms(src, dst), activation=activation)
    problem = problem.with_residual() if pick.random() < 0.15 else problem
    if call_weights:
        return problem.with_call_weights()
    return replace(
        problem, structure=Structure(int(depth == 1 and min(kernel) > 1 and pick.random() < 0.5))
    )


@pytest.mark.parametrize("seed", range(1 if SMALL else 4))
def test_random_layers_touch_nothing_beyond_their_buffers(cpu, seed):
    pick = random.Random(seed)
    for _ in range(25):
        device = open_test_device(cpu, threads=pick.randint(1, 3))
        problem = random_light_problem(pick)
        assert_right_and_in_bounds(device, problem, lambda found: pick.choices(found, k=3))


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "stride", "form"),
    [
        pytest.param((1, 1, 17, 4301), 1, 1, 1, NCHW, id="boxes side by side"),
        pytest.param((1, 1, 12, 4301), 9, 1, 2, NCHW, id="panels side by side"),
        pytest.param((1, 3, 9, 1401), 3, 3, 1, NHWC, id="RGB boxes side by side"),
        pytest.param((1, 2, 16, 1024), 2, 2, 1, NCHW, id="rows in one cache set"),
        pytest.param((1, 144, 9, 9), 144, 144, 1, NHWC, id="blocks of channels"),
        pytest.param((1, 139, 16, 9), 139, 139, 2, NHWC, id="a ragged block of channels"),
        pytest.param((2, 9, 1, 1), 9, 9, 1, NCHW, id="planes smaller than a vector"),
    ],
)
def test_every_variant_at_the_seams(cpu, shape, outputs, groups, stride, form):
    problem = conv_problem(shape, outputs, (3, 3), groups=groups, stride=stride, padding=1)
    problem = replace(problem.in_forms(form, form), structure=Structure(1))
    assert_right_and_in_bounds(open_test_device(cpu), problem)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize(("stride", "form"), [(1, NCHW), (2, NCHW), (1, NHWC)])
def test_a_wide_box_whose_ends_alone_are_staged(cpu, mode, stride, form):
    geometry = {"stride": stride, "padding": (0, 2, 0, 19), "padding_mode": mode}
    problem = conv_problem((2, 3, 9, 601 * stride), 3, (3, 3), groups=3, **geometry)
    problem = replace(problem.in_forms(form, form), structure=Structure(1))
    assert_right_and_in_bounds(open_test_device(cpu), problem)


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (7, 1, 1), (3, 1, 2), (4, 3, 1)],
)
def test_depthwise_tiles_alone_and_among_other_channels(cpu, kernel, stride, dilation):
    pick = random.Random(kernel * stride * dilation)
    for channels, pitch in (16, 0), (pick.randint(17, 40), 0), (20, 36):
        shape = 2, channels, pick.randint(7, 9), 7 * stride + pick.randint(2, 25)
        geometry = {"stride": stride, "dilation": dilation, "padding": kernel // 2 * dilation}
        geometry["padding_mode"] = pick.choice(PADDING_MODES)
        problem = conv_problem(shape, channels, (kernel, kernel), groups=channels, **geometry)
        problem = replace(problem, activation=pick.choice(ACTIVATIONS))
        problem = problem.with_residual() if pick.random() < 0.4 else problem
        form = NHWC._replace(pitch=pitch)
        device = open_test_device(cpu, threads=pick.randint(1, 3))
        bench = CandidateBench(device, problem.in_forms(form, form))
        found = candidates(device, bench.problem, "depthwise_nhwc")
        expected = reference.solve(problem, problem.sample_reads(), problem.sample_constants())
        assert len(found) == 2
        for candidate in found:
            bench.output[...] = 7
            bench.run(candidate)
            own, others = np.split(bench.output, [channels], axis=3)
            np.testing.assert_allclose(own, expected.transpose(0, 2, 3, 1), atol=2e-5)
            assert (others == 7).all()


@pytest.mark.parametrize("form", [NCHW, NHWC], ids=["nchw", "nhwc"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (7, 2)])
def test_a_nan_at_the_end_of_a_row_stays_out_of_the_next(cpu, form, kernel, stride):
    geometry = {"stride": stride, "padding": kernel // 2}
    problem = conv_problem((3, 3, 13, 21), 3, (kernel, kernel), "fp32-strict", 3, **geometry)
    x = np.ones(problem.input_shape, np.float32)
    x[1, 1, :, -1] = x[1, 0, -1] = x[2, 0, :, 0] = np.nan
    bench = CandidateBench(open_test_device(cpu), problem.in_forms(form, form), reads=[x])
    for candidate in light_candidates(bench.device, bench.problem):
        assert bench.check(candidate).passed, candidate


def test_a_huge_filter_of_equal_terms_keeps_to_strict(cpu):
    problem = conv_problem((1, 1, 104, 104), 1, (101, 101), "fp32-strict")
    arrays = [np.full(problem.weight_shape, 1 / problem.fan_in, "f"), np.zeros(1, "f")]
    x = np.full(problem.input_shape, 0.7, np.float32)
    bench = CandidateBench(open_test_device(cpu), problem, Constants(object(), 0, arrays.copy), [x])
    for candidate in light_candidates(bench.device, problem):
        assert bench.check(candidate).error <= 0.7 * TOLERANCES["fp32-strict"].share_of_scale


@pytest.mark.parametrize(("kernel", "channels"), [((3, 1), 170), ((4, 1), 128), ((5, 1), 102)])
def test_winograd_on_channels_that_all_round_the_same_way(cpu, kernel, channels):
    numbers = np.random.default_rng(0)
    problem = conv_problem((1, channels, 24, 64), 16, kernel)
    filters = numbers.uniform(-1, 1, (16, 1, *kernel))
    filters /= channels * np.abs(filters).sum((2, 3), keepdims=True)
    arrays = [np.tile(filters, (1, channels, 1, 1)).astype("f"), np.zeros(16, "f")]
    plane = numbers.choice([-1, 1], (24, 64)) * numbers.uniform(0.9, 1, (24, 64))
    x = np.tile(plane, (1, channels, 1, 1)).astype("f")
    bench = CandidateBench(open_test_device(cpu), problem, Constants(object(), 0, arrays.copy), [x])
    found = candidates(bench.device, problem, "direct_winograd")
    assert max(bench.check(it).error for it in found) <= TOLERANCES["fp32"].share_of_scale


def test_a_gaussian_takes_two_passes_unless_strict(cpu):
    bell = np.exp(-np.square(np.arange(-7, 8)) / 18)
    layer = cs.Conv2d(np.tile(np.outer(bell, bell) / bell.sum() ** 2, (3, 1, 1, 1)), groups=3)
    x = np.random.default_rng(0).random((1, 3, 64, 80), np.float32)
    fast, strict = (prepare_on(open_test_device(cpu), layer, it) for it in ("fp32", "fp32-strict"))
    np.testing.assert_allclose(fast(x), strict(x), atol=1e-5)
    two_passes = "separable" if open_test_device(cpu).lanes == 16 else "low_rank"
    assert fast.plan.algorithms == (two_passes,)
    assert strict.plan.algorithms == ("depthwise",)


@pytest.mark.parametrize(("channels", "outputs", "groups"), [(3, 3, 3), (3, 64, 1), (256, 256, 32)])
@pytest.mark.parametrize("form", [NCHW, Form("nhwc", "uint8")], ids=["nchw", "bytes"])
def test_workspace_on_a_4k_image(cpu, channels, outputs, groups, form):
    device = open_test_device(cpu, threads=1)
    problem = conv_problem((1, channels, 2160, 3840), outputs, (5, 5), groups=groups, padding=2)
    problem = replace(problem.in_forms(form, form), structure=Structure(int(channels == groups)))
    for candidate in light_candidates(device, problem):
        recipe = candidate.algorithm.plan(problem, candidate.variant, device)
        assert sum(recipe.workspace) < 2 << 20, candidate


def test_threads_share_out_groups_rows_or_outputs(cpu):
    problem = conv_problem((1, 16, 40, 40), 128, (3, 3), groups=2)
    device = open_test_device(cpu, threads=4)
    splits = {it.variant.split for it in candidates(device, problem, "grouped")}
    assert splits == {"groups", "rows", "outputs"}
