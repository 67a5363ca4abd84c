"""The fp16 contract through `prepare`: hard weights, and values that halves cannot hold."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.ir.half_sums import Order, in_term_order, rounds_evenly, run_length, worst_errors
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Tensor
from convserve.model.precision import TOLERANCES
from tests.support.devices import prepare_on

SHARE = TOLERANCES["fp16"].share_of_scale
LOST = 2.0**-11 * 0.99  # added to 1 in halves, this changes nothing
NUMBERS = np.random.default_rng(0)
DENSE = NUMBERS.standard_normal((20, 576, 1, 1))
POSITIVE = NUMBERS.uniform(0, 1, (9, 32, 3, 3))


def after_a_large_one(spacing):
    weight = np.full((1, 240, 1, 1), LOST)
    weight[0, 8:] /= spacing  # at 8, each later run's total is just too small to count
    weight[0, 0] = 1
    return weight


EVEN = {
    "normal": DENSE,
    "heavy tails": NUMBERS.standard_t(3, (16, 16, 3, 3)),
    "one run": NUMBERS.standard_normal((40, 64, 1, 1)),
}
UNEVEN = {
    "positive": POSITIVE,
    "equal": np.full((3, 64, 1, 1), 0.3),
    "signs": np.sign(NUMBERS.standard_normal((8, 32, 3, 3))),
    "small after large": after_a_large_one(1),
    "one equal filter": np.concatenate([EVEN["one run"], np.full((1, 64, 1, 1), 0.7)]),
}
HARD = {
    **EVEN,
    **UNEVEN,
    "small runs after large": after_a_large_one(8),
    "box blur": np.full((1, 1, 31, 31), 1 / 961),
    "first of nine": np.float32([1, *[LOST] * 8]).reshape(1, 1, 3, 3),
    "nearly equal": NUMBERS.uniform(0.9, 1.1, (19, 241, 1, 1)),
    "one kernel repeated": np.tile(NUMBERS.standard_normal((8, 1, 3, 3)), (1, 16, 1, 1)),
}


def convolve(weight, x):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("ncyxij,ocij->noyx", windows.astype(np.float64), weight.astype(np.float64))


def prepare_in_half(device, layer):
    """With half arithmetic, if the device has a choice."""
    pinned = next((it.name for it in device.algorithms if it.name == "gemm_fp16"), None)
    return prepare_on(device, layer, "fp16", algorithm=pinned)


def assert_within_contract(device, weight, x):
    weight, x = weight.astype(np.float32), x.astype(np.float32)
    scale = float(np.abs(x).max()) * float(np.abs(weight).sum(axis=(1, 2, 3)).max())
    y = prepare_in_half(device, cs.Conv2d(weight))(x)
    assert np.abs(y - convolve(weight, x)).max() <= SHARE * scale


@pytest.mark.parametrize("name", [*EVEN, *UNEVEN])
def test_long_half_sums_are_only_for_weights_whose_roundings_cancel(name):
    assert rounds_evenly(HARD[name].astype(np.float32)) == (name in EVEN)


@pytest.mark.parametrize("name", HARD)
def test_terms_of_one_sign(device, name):
    if device.info.name != "cpu" and name not in ("equal", "small after large"):
        pytest.skip("each layer costs a build")
    weight = HARD[name]
    images = np.concatenate([np.sign(weight[:3]), np.ones_like(weight[:1])])
    x = np.concatenate(
        [np.tile(images, (1, 1, 1 + (weight.shape[2] < 9), 2)) * it for it in np.linspace(1, 2, 12)]
    )
    assert_within_contract(device, weight, x)


def built_against(weight, run):
    """For each filter, inputs near 1 that make every rounding of runs in half fall upwards."""
    terms = in_term_order(weight).astype(np.float16).astype(np.float64)
    choices = np.arange(973, 1025) / 1024
    x, sums, rows = np.empty(terms.shape), 0, np.arange(len(terms))
    for at, term in enumerate(np.abs(terms).T):
        exact = sums * bool(at % run) + np.outer(term, choices)
        rounded = exact.astype(np.float16).astype(np.float64)
        best = (rounded - exact).argmax(axis=1)
        x[:, at], sums = choices[best], rounded[rows, best, None]
    return np.moveaxis((x * np.sign(terms)).reshape(len(x), *weight.shape[2:], -1), -1, 1)


@pytest.mark.parametrize("name", [*EVEN, "positive"])
def test_inputs_built_against_the_roundings(device, name):
    if device.info.name != "cpu" and name != "one run":
        pytest.skip("each layer costs a build")
    weight = HARD[name]
    runs = 8, 12, run_length(weight[0].size)
    assert_within_contract(device, weight, np.concatenate([built_against(weight, n) for n in runs]))


def test_the_bound_on_a_run_is_nearly_reached():
    weight = EVEN["one run"]
    x, terms = built_against(weight, 64).reshape(40, 64), in_term_order(weight)
    sums = np.zeros(40, np.float16)
    for at in range(64):
        sums = (sums + x[:, at] * terms[:, at].astype(np.float16)).astype(np.float16)
    error = np.abs(sums - (x * terms).sum(axis=1)).max() / np.abs(terms).sum(axis=1).max()
    (bound,) = worst_errors(terms, [Order(64, 64)])
    assert SHARE < bound / 2 < error < bound


def test_a_dim_picture_under_a_wide_blur(device):
    x = np.ones((40, 1, 31, 31)) * np.linspace(2, 3, 40).reshape(-1, 1, 1, 1) * 1e-3
    assert_within_contract(device, HARD["box blur"], x)


def test_long_half_sums_are_only_between_two_other_convolutions():
    layer = cs.Conv2d(NUMBERS.standard_normal((64, 64, 1, 1), np.float32) / 8)
    pipeline = chain(layer, ops.Activation("tanh"), layer, layer)
    signature = Signature((Tensor((1, 64, 2, 2)),))
    problems = [task.problem for task in lower(pipeline, signature, "fp16").tasks]
    assert [it.in_half for it in problems if isinstance(it, Convolve)] == [False, True, False]


def test_a_large_bias_does_not_swallow_small_terms(device):
    weight, x = np.abs(EVEN["one run"]).astype(np.float32), np.full((1, 64, 3, 3), 0.02, np.float32)
    y = prepare_on(device, cs.Conv2d(weight, np.full(40, 64.0)), "fp16")(x)
    assert np.abs(y - 64 - convolve(weight, x)).max() <= SHARE * 64


@pytest.mark.parametrize(
    ("inputs", "weights"), [(1e7, 1e-3), (3e3, 1), (1e-7, 1e3), (1e-30, 1), (0, 1)]
)
def test_values_outside_the_range_of_halves(device, inputs, weights):
    assert_within_contract(device, DENSE * weights, np.sign(DENSE[:7]) * inputs)


def chain(*steps):
    names = ["x", *(f"n{i}" for i in range(len(steps)))]
    nodes = [
        cs.Node(name, op, [source] * (1 + isinstance(op, ops.Binary)))
        for name, op, source in zip(names[1:], steps, names, strict=False)
    ]
    return cs.Pipeline(["x"], nodes, names[-1])


def scaling(gain, **options):
    """Each of eight channels gets about `gain` times the mean of all."""
    weight = np.random.default_rng(1).uniform(0.2, 1.8, (8, 8, 1, 1)) * gain / 8
    return cs.Conv2d(weight.astype(np.float32), **options)


OVERFLOWING = {
    "between layers": chain(scaling(900), scaling(0.3), scaling(0.3)),
    "hidden by a clip": chain(scaling(900), scaling(-0.3, bias=[3e4] * 8, activation="relu")),
    "in a product": chain(scaling(3), ops.Binary("multiply"), scaling(0.3), ops.Activation("relu")),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_an_overflow_is_redone_in_fp32_and_other_calls_are_not(device, name):
    calm = np.random.default_rng(2).uniform(0.9, 1.1, (1, 8, 24, 24)).astype(np.float32)
    half = prepare_in_half(device, OVERFLOWING[name])
    exact = prepare_on(device, OVERFLOWING[name])
    before = half(calm).copy()
    loud = calm.copy()
    loud[0, :, 5, 7] = 100
    np.testing.assert_allclose(half(loud), exact(loud), rtol=1e-3, atol=1)
    assert np.array_equal(half(calm), before)
    if half.plan.in_fp32:
        assert not np.array_equal(before, exact(calm))


def test_an_image_is_unmoved_by_its_batch(device):
    weight = DENSE.astype(np.float32)
    run = prepare_in_half(device, cs.Conv2d(weight))
    x = np.random.default_rng(1).standard_normal((4, 576, 1, 1), np.float32)
    calm = run(x).copy()
    x[1], x[2], x[3] = 1e30, np.inf, np.nan
    y = run(x)
    assert np.array_equal(y[0], calm[0])
    exact = convolve(weight, x[1:2])[0]
    assert np.abs(y[1] - exact).max() <= SHARE * np.abs(exact).max()
