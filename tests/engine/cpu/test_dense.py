"""What the GEMM and Winograd kernels promise beyond conformance."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice, supported_isas
from convserve.engine.cpu.winograd import forms
from convserve.ir.constants import Constants
from convserve.ir.tensors import Form
from convserve.model.precision import TOLERANCES
from tests.support.cases import SMALL, conv_problem
from tests.support.devices import open_test_device

LAYOUTS = Form("nchw"), Form("nhwc")


@pytest.fixture(params=supported_isas())
def isa(request):
    return request.param


def cpu(isa=None, threads=2):
    return open_test_device(f"cpu-{isa or supported_isas()[0]}", threads)


def dense(device, problem, prefix=("gemm", "winograd")):
    found = [it for it in candidates(device, problem) if it.algorithm.name.startswith(prefix)]
    assert found
    return found


def one_each(found):
    return {it.algorithm.name: it for it in found}.values()


def trial_on(device, problem, x, weight):
    arrays = [weight.astype(np.float32), np.zeros(len(weight), np.float32)]
    constants = Constants(object(), arrays[0].nbytes, arrays.copy)
    return CandidateBench(device, problem, constants, [x.astype(np.float32)])


def test_the_generated_matrices_are_current():
    header = Path(__file__).parents[3] / "native/winograd/matrices.h"
    assert header.read_text() == forms.header() + "\n"


def test_the_best_instruction_set_is_used_unless_another_is_forced(isa, monkeypatch):
    monkeypatch.delenv("CONVSERVE_CPU_ISA", raising=False)
    best = CpuDevice(threads=1)
    monkeypatch.setenv("CONVSERVE_CPU_ISA", isa)
    forced = CpuDevice(threads=1)
    assert (best.info.driver, forced.info.driver) == (supported_isas()[0], isa)
    assert (best.fingerprint == forced.fingerprint) == (isa == best.isa)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "geometry"),
    [
        ((2, 19, 17, 23), 70, (3, 3), {"padding": 1}),
        ((1, 70, 12, 21), 40, (3, 3), {"padding": 1, "stride": 2}),
        ((1, 300, 9, 11), 72, (1, 1), {}),
        ((2, 40, 9, 9), 24, (3, 3), {"padding": 4, "dilation": 4}),
    ],
)
def test_bits_depend_on_neither_threads_variant_nor_layout(isa, shape, outputs, kernel, geometry):
    problem, results = conv_problem(shape, outputs, kernel, **geometry), {}
    for threads, form in zip((1, 2, 5), (*LAYOUTS, LAYOUTS[0]), strict=True):
        bench = CandidateBench(cpu(isa, threads), problem.in_forms(form, form))
        for candidate in dense(bench.device, bench.problem):
            bench.run(candidate)
            y = form.restore(bench.output, problem.output_shape)
            assert np.array_equal(results.setdefault(candidate.algorithm, y.copy()), y), candidate


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_workspace_stays_under_16_mb_a_thread_on_a_4k_image(threads):
    device = cpu(threads=threads)
    windows = [(1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 24), (5, 1, 1), (7, 2, 1), (15, 1, 1)]
    sizes = [(3, 3, 3), (3, 64, 1), (64, 64, 1), (256, 256, 32), (256, 256, 1)]
    for (taps, stride, dilation), (channels, outputs, groups) in product(windows, sizes):
        geometry = {"stride": stride, "dilation": dilation, "padding": "same", "groups": groups}
        plain = conv_problem((1, channels, 2160, 3840), outputs, (taps, taps), **geometry)
        for problem in (plain.in_forms(form, form) for form in LAYOUTS):
            for parent in candidates(device, problem):
                for it in (parent, *refinements(device, problem, parent)):
                    workspace = it.algorithm.plan(problem, it.variant, device).workspace
                    assert sum(workspace) < threads * 16e6, f"{it} on {problem}"


@pytest.mark.parametrize(("channels", "kernel"), [(1, (1001, 1001)), (256, (3, 129))])
def test_workspace_stays_under_36_mb_for_a_very_wide_kernel(channels, kernel):
    device = cpu(threads=1)
    plain = conv_problem((1, channels, 2160, 3840), channels, kernel, groups=channels)
    for problem in (plain.in_forms(form, form) for form in LAYOUTS):
        plans = (
            it.algorithm.plan(problem, it.variant, device)
            for it in candidates(device, problem, "fft")
        )
        assert max(sum(it.workspace) for it in plans) < 36e6


@pytest.mark.parametrize(
    ("kernel", "stride"),
    [((9, 9), 1), ((6, 11), 1), ((1, 15), 1), ((11, 11), 4), ((4, 4), 2), ((3, 2), (1, 2))],
)
def test_long_and_strided_filters_are_cut_into_phases(isa, kernel, stride):
    geometry = {"stride": stride, "padding": 2, "padding_mode": "reflect", "groups": 2}
    bench = CandidateBench(cpu(isa), conv_problem((2, 6, 19, 26), 10, kernel, **geometry))
    for candidate in dense(bench.device, bench.problem, "winograd"):
        assert bench.check(candidate).passed, candidate


def test_a_strided_3x3_layer_multiplies_no_zero_weights():
    problem = conv_problem((1, 32, 16, 16), 32, (3, 3), stride=2, padding=1)
    candidate = candidates(cpu(), problem, "winograd_f4x2")[0]
    launch = candidate.algorithm.plan(problem, candidate.variant, cpu()).launches[-1]
    assert launch.operations / problem.operations == pytest.approx(9**2 / (3 * 4) ** 2)


@pytest.mark.parametrize("form", LAYOUTS, ids=lambda form: form.layout)
def test_the_gemm_skips_taps_that_lie_in_the_padding(isa, form):
    geometry = {"dilation": (5, 3), "stride": (1, 2), "padding": (5, 3, 6, 4), "groups": 2}
    problem = conv_problem((3, 2 * 270, 4, 9), 2 * 21, (3, 3), "fp32-strict", **geometry)
    bench = CandidateBench(cpu(isa), problem.in_forms(form, form).with_residual())
    for candidate in candidates(bench.device, bench.problem, "gemm"):
        assert bench.check(candidate).passed, candidate
        assert bench.bind(candidate).plan.steps[0].launches[0].operations < bench.problem.operations


def test_a_million_equal_terms_meet_the_strict_bound():
    problem = conv_problem((1, 4096, 16, 17), 1, (16, 16), "fp32-strict")
    weight = np.full(problem.weight_shape, 1 / problem.fan_in)
    bench = trial_on(cpu(), problem, np.full(problem.input_shape, 0.7), weight)
    for candidate in one_each(dense(cpu(), problem)):
        assert bench.check(candidate).error <= 0.7 * TOLERANCES["fp32-strict"].share_of_scale


@pytest.mark.parametrize("channels", [256, 6144])
def test_terms_too_small_for_a_running_sum_meet_the_strict_bound(channels):
    problem = conv_problem((1, channels, 1, 3), 1, (1, 1), "fp32-strict")
    weight = np.full(problem.weight_shape, 0.99 * 2.0**-24)
    weight[0, 0] = 1
    bench = trial_on(cpu(), problem, np.ones(problem.input_shape), weight)
    for candidate in one_each(dense(cpu(), problem)):
        assert bench.check(candidate).error <= TOLERANCES["fp32-strict"].share_of_scale


@pytest.mark.parametrize("spread", [0.0, 0.1], ids=["equal", "similar"])
@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), 1), ((3, 3), 2), ((5, 5), 1), ((1, 7), 1)])
def test_winograd_meets_the_contract_when_all_channels_are_alike(kernel, stride, spread):
    """Every term of a sum then rounds the same way, and the output transform magnifies it."""
    numbers, size = np.random.default_rng(0), 12 if SMALL else 24
    problem = conv_problem((1, 256, size, size), 8, kernel, stride=stride)
    image = numbers.choice([-1, 1], (size, size)) * numbers.uniform(0.9, 1, (size, size))
    weight = np.zeros(problem.weight_shape)
    for output, tap in enumerate(numbers.integers(0, kernel, (8, 2))):
        sizes = numbers.uniform(0.9, 1) * numbers.uniform(1 - spread, 1, 256)
        weight[output, :, *tap] = sizes / 256
    bench = trial_on(cpu(), problem, np.broadcast_to(image, problem.input_shape), weight)
    for candidate in one_each(dense(cpu(), problem, "winograd")):
        assert bench.check(candidate).error <= TOLERANCES["fp32"].share_of_scale, candidate


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16"])
def test_narrow_outputs_round_to_even_and_saturate(isa, dtype):
    edges = [np.nan, np.inf, -np.inf, 1e30, 65519.0, 65520.0, 65535.5, 255.5, 254.5, -0.6, 2049.0]
    x = np.array([*edges, 2.0**-25, 3 * 2.0**-25, 6.1e-5, *np.arange(0, 9, 0.5)], np.float32)
    problem = conv_problem((1, 1, 1, x.size), 1, (1, 1)).in_forms(Form(), Form(dtype=dtype))
    bench = trial_on(cpu(isa), problem, x.reshape(problem.input_shape), np.ones((1, 1, 1, 1)))
    if dtype != "float16":
        x = np.rint(np.nan_to_num(x)).clip(0, np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        expected = x.astype(dtype)
    for candidate in one_each(dense(bench.device, problem)):
        bench.run(candidate)
        np.testing.assert_array_equal(bench.output.ravel(), expected)


@pytest.mark.skipif(SMALL, reason="too large for an emulator")
def test_the_widest_strided_tile_leaves_room_for_larger_inputs():
    """The largest error grows with the number of outputs, and a 4K batch has far more."""
    problem = conv_problem((1, 32, 320, 320), 32, (3, 3), stride=2, padding=1)
    bench = CandidateBench(open_test_device("cpu"), problem)
    candidate = candidates(bench.device, problem, "winograd_f7x2")[0]
    assert bench.check(candidate).error <= TOLERANCES["fp32"].standard / 2
