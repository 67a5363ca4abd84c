"""The kernels for discrete cards as such a card gets them: sizes compiled in, and tensor cores."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.check.bench import CandidateBench
from convserve.engine.check.int8_cases import int8_layer
from convserve.engine.devices import default_cache_dir
from convserve.engine.opencl.large.ring_tiling import RingTiling, RingVariant
from convserve.engine.opencl.large.tensor_tiling import (
    Variant,
    Warps,
    WarpTiling,
    column_counts,
    run_length,
)
from convserve.engine.opencl.runtime import sources
from convserve.ir.functions import Activation
from convserve.ir.structure import Structure
from convserve.ir.tensors import Form
from tests.support.cases import conv_problem
from tests.support.opencl import CARD, assert_confined, open_opencl, stand_in

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def card():
    return open_opencl(default_cache_dir(), **CARD)


@pytest.fixture
def tensor_cores(card, monkeypatch):
    """Real ones, or else a model of their instructions on Intel's subgroups."""
    if card.traits.tensor_cores:
        return card
    if not card.traits.subgroups:
        pytest.skip("needs tensor cores, or Intel's subgroups: scripts/test-opencl.sh")

    for name in "warp", "hopper":
        text = (HERE / f"emulated_{name}.cl").read_text()
        monkeypatch.setitem(sources._GENERATED, f"large/{name}.cl", text)
    ring = (sources.KERNELS / "large/warpgroup.cl").read_text()
    hold = "if (HOLDS_BIAS) hold_bias(ring, bias, size);"
    in_turn = "else if (HOLDS_BIAS) hold_bias(&ring, bias, size); barrier(CLK_LOCAL_MEM_FENCE);"
    in_turn += " if (warp < PIXEL_WARPS) multiply_tiles"
    ring = ring.replace(hold, "").replace("else multiply_tiles", in_turn)
    monkeypatch.setitem(sources._GENERATED, "large/warpgroup.cl", ring)
    monkeypatch.setattr(sources, "_expanded", sources._expanded.__wrapped__)
    return open_opencl(default_cache_dir(), compute_capability=(8, 0), **CARD)


def assert_a_refinement_is_right(device, name, problem):
    problem = replace(problem.with_residual(), activation=Activation("clip", -1.0, 1.5))
    parent = candidates(device, problem, name)[-1]
    candidate = random.Random(name).choice(refinements(device, problem, parent))
    assert CandidateBench(device, problem).check(candidate).passed, candidate


@pytest.mark.parametrize(
    ("name", "shape", "outputs", "kernel", "geometry"),
    [
        ("implicit_gemm", (2, 72, 6, 6), 36, (1, 1), {}),
        ("implicit_gemm", (3, 20, 9, 7), 40, (3, 3), {"stride": 2, "padding": 1}),
        ("winograd_gemm", (2, 16, 9, 11), 12, (3, 3), {"dilation": (2, 3), "groups": 2}),
        ("stencil", (2, 6, 9, 16), 6, (5, 5), {"padding": 2, "groups": 6}),
    ],
)
def test_sizes_compiled_in(card, name, shape, outputs, kernel, geometry):
    assert_a_refinement_is_right(card, name, conv_problem(shape, outputs, kernel, **geometry))


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        ((7, 7), {"padding": 3}),
        ((3, 2), {"stride": 2, "dilation": (2, 3), "padding": 2, "padding_mode": "reflect"}),
    ],
)
def test_depthwise_on_nhwc(card, kernel, geometry):
    form = Form("nhwc", "float16")
    problem = conv_problem((3, 12, 9, 11), 12, kernel, "fp16", 12, **geometry).in_forms(form, form)
    assert_a_refinement_is_right(card, "depthwise_nhwc", problem)
    assert_confined(card, problem, candidates(card, problem, "depthwise_nhwc")[:1])


@pytest.mark.parametrize("name", ["implicit_gemm", "winograd_gemm", "stencil"])
@pytest.mark.many_builds
def test_every_variant(card, name):
    problem = conv_problem((2, 13, 9, 7), 21, (3, 3), padding=1)
    bench = CandidateBench(card, problem)
    for candidate in candidates(card, problem, name):
        assert bench.check(candidate).passed, candidate


@pytest.mark.parametrize(
    ("precision", "form", "channels", "stride"),
    [("tf32", Form(), 3, 2), ("fp16", Form("nhwc", "float16"), 40, 1)],
)
def test_tensor_cores_across_images(tensor_cores, precision, form, channels, stride):
    problem = conv_problem((3, channels, 7, 9), 20, (3, 3), precision, stride=stride, padding=1)
    assert_a_refinement_is_right(tensor_cores, "tensor_core", problem.in_forms(form, form))


@pytest.mark.parametrize(
    ("precision", "dtype", "width", "kernel", "geometry"),
    [
        ("fp16", "float16", 14, (3, 3), {"padding": 1}),
        ("fp16", "float16", 7, (1, 1), {}),
        ("fp16", "float32", 16, (3, 3), {"stride": 2, "padding": 1}),
        ("fp16", "float16", 20, (1, 1), {"stride": 2}),
        ("tf32", "float32", 12, (2, 2), {}),
        ("fp16", "float16", 10, (3, 3), {"dilation": (4, 2), "padding": (4, 2)}),
    ],
)
def test_tensor_cores_load_pairs_of_pixels(tensor_cores, precision, dtype, width, kernel, geometry):
    problem = conv_problem((3, 21, 6, width), 20, kernel, precision, **geometry)
    problem = problem.in_forms(Form(dtype=dtype), Form(dtype=dtype)).with_residual()
    warps, parent = Warps(2, 2, 2, 2), candidates(tensor_cores, problem, "tensor_core")[0]
    assert run_length(problem) == 2
    variant = Variant(warps, column_counts(problem, warps.pixels)[0], 2, fixed=True)
    assert CandidateBench(tensor_cores, problem).check(replace(parent, variant=variant)).passed


@pytest.mark.parametrize(
    ("precision", "form", "outputs", "rows", "width"),
    [
        ("fp16", Form("nhwc", "float16"), 96, 1, 8),
        ("fp16", Form("nhwc", "float16"), 21, 2, 1),
        ("fp16", Form("nchw", "float16"), 21, 4, 4),
        ("fp16", Form("nchw", "float16"), 21, 1, 2),
        ("tf32", Form(), 21, 2, 4),
        ("tf32", Form(), 21, 3, 2),
        ("tf32", Form(), 21, 3, 1),
    ],
)
def test_each_kind_of_store_from_tiles_that_end_within_a_row(
    tensor_cores, precision, form, outputs, rows, width
):
    shape = (3, 9, 6, 10) if width > 1 else (3, 9, 5, 7)
    problem = conv_problem(shape, outputs, (3, 3), precision, padding=1, activation="silu")
    problem = problem.in_forms(form, form).with_residual()
    variant = Variant(Warps(rows, 2, 1, 2), shape[3], 2, fixed=True, flat=True)
    assert WarpTiling(problem, variant).store_width == width
    candidate = replace(candidates(tensor_cores, problem, "tensor_core")[0], variant=variant)
    assert CandidateBench(tensor_cores, problem).check(candidate).passed


def test_tensor_cores_take_a_widely_dilated_layer(tensor_cores):
    problem = conv_problem((1, 16, 26, 5), 16, (3, 3), "fp16", dilation=24, padding=24)
    general = candidates(tensor_cores, problem, "tensor_core")
    assert CandidateBench(tensor_cores, problem).check(general[-1]).passed


@pytest.mark.parametrize(("precision", "channels"), [("tf32", 3), ("fp16", 21)])
def test_tensor_cores_keep_a_nan_in_its_windows(tensor_cores, precision, channels):
    problem = conv_problem((3, channels, 5, 6), 20, (3, 3), precision, padding=1)
    parent = candidates(tensor_cores, problem, "tensor_core")[0]
    assert_confined(tensor_cores, problem, refinements(tensor_cores, problem, parent)[:1])


@pytest.mark.parametrize(
    ("precision", "form", "shape", "kernel", "warps", "chunks"),
    [
        ("fp16", Form("nhwc", "float16"), (3, 40, 7, 9), 3, Warps(1, 2, 4, 1), 2),
        ("fp16", Form("nhwc", "float16"), (2, 72, 9, 9), 2, Warps(1, 3, 8, 1), 8),
        ("fp16", Form("nchw", "float16"), (3, 21, 6, 14), 3, Warps(2, 2, 4, 1), 2),
        ("tf32", Form(), (3, 3, 9, 11), 5, Warps(2, 1, 4, 1), 1),
    ],
)
def test_hoppers_ring(tensor_cores, precision, form, shape, kernel, warps, chunks):
    if tensor_cores.info.is_gpu and not tensor_cores.warpgroups:
        pytest.skip("needs wgmma")
    problem = conv_problem(shape, 44, (kernel, kernel), precision, padding=kernel // 2)
    problem = problem.in_forms(form, form).with_residual()
    variant = RingVariant(warps, column_counts(problem, warps.pixels)[0], chunks, 1)
    tiling = RingTiling(problem, variant, tensor_cores)
    assert tiling.fits and tiling.ring == tiling.stages
    candidate = replace(candidates(tensor_cores, problem, "tensor_core")[0], variant=variant)
    assert CandidateBench(tensor_cores, problem).check(candidate).passed


@pytest.mark.parametrize("form", [Form("nhwc", "float16"), Form("nchw", "float16")], ids=str)
@pytest.mark.parametrize(
    "warps", [Warps(1, 8, 12, 1), Warps(2, 4, 8, 1), Warps(2, 8, 8, 1)], ids=str
)
def test_hoppers_ring_over_many_laps(card, form, warps):
    """Products that are still under way show only on a card, and only when it is full."""
    if not card.warpgroups:
        pytest.skip("needs wgmma")
    problem = conv_problem((48, 192, 28, 28), 256, (3, 3), "fp16", padding=1).in_forms(form, form)
    variant = RingVariant(warps, 28, 2, 1, flat=True)
    candidate = replace(candidates(card, problem, "tensor_core")[0], variant=variant)
    assert CandidateBench(card, problem).check(candidate).passed


@pytest.mark.parametrize(
    ("channels", "groups", "kernel", "real"),
    [(48, 1, 3, False), (32, 2, 3, True), (80, 1, 1, False)],
)
def test_int8_on_tensor_cores_gives_the_references_bits(
    tensor_cores, channels, groups, kernel, real
):
    problem = int8_layer(
        (3, channels, 7, 9), 22, kernel=(kernel, kernel), groups=groups, mapped=True
    )
    problem = problem.with_real_result() if real else problem
    problem = problem.in_forms(Form("nhwc"), Form("nhwc"))
    general = candidates(tensor_cores, problem, "int8_tensor_core")[-1]
    candidate = general if real else refinements(tensor_cores, problem, general)[0]
    assert CandidateBench(tensor_cores, problem).check(candidate).error == 0


def favourite(device, problem):
    found = candidates(device, problem)
    return min(found, key=lambda it: it.algorithm.cost(problem, it.variant, device)).algorithm.name


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        ("implicit_gemm", (1, 1), {}),
        ("winograd_gemm", (3, 3), {}),
        ("stencil", (3, 3), {"groups": 128}),
        ("tensor_core", (3, 3), {"precision": "tf32"}),
    ],
)
def test_the_cost_model_picks_them_on_a_card_and_not_on_mali(name, kernel, options):
    problem = conv_problem((32, 128, 28, 28), 128, kernel, **options)
    assert favourite(stand_in("hopper"), problem) == name
    assert favourite(stand_in("mali"), problem) != name


@pytest.mark.parametrize(("taps", "name"), [(5, "stencil"), (7, "stencil"), (19, "low_rank")])
def test_a_card_takes_a_separable_filter_apart_only_when_it_is_large(taps, name):
    problem = conv_problem((1, 3, 1080, 1920), 3, (taps, taps), groups=3, padding=taps // 2)
    assert favourite(stand_in("hopper"), replace(problem, structure=Structure(1))) == name
