"""The fp16 contract through `prepare`: hard weights, and values that halves cannot hold."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.ir.half_sums import rounds_evenly
from convserve.model.precision import TOLERANCES
from tests.support.devices import prepare_on

SHARE = TOLERANCES["fp16"].share_of_scale
LOST = 2.0**-11 * 0.99  # added to 1 in halves, this changes nothing
NUMBERS = np.random.default_rng(0)
DENSE = NUMBERS.standard_normal((20, 576, 1, 1))


def after_a_large_one(spacing):
    weight = np.full((1, 240, 1, 1), LOST)
    weight[0, 8:] /= spacing  # at 8, each later run's total is just too small to count
    weight[0, 0] = 1
    return weight


EVEN = {
    "normal": DENSE,
    "positive": NUMBERS.uniform(0, 1, (9, 32, 3, 3)),
    "heavy tails": NUMBERS.standard_t(3, (16, 16, 3, 3)),
    "one run": NUMBERS.standard_normal((40, 64, 1, 1)),
}
UNEVEN = {
    "equal": np.full((3, 64, 1, 1), 0.3),
    "signs": np.sign(NUMBERS.standard_normal((8, 32, 3, 3))),
    "small after large": after_a_large_one(1),
    "one equal filter": np.concatenate([EVEN["one run"], np.full((1, 64, 1, 1), 0.7)]),
}
HARD = {
    **EVEN,
    **UNEVEN,
    "small runs after large": after_a_large_one(8),
    "nearly equal": NUMBERS.uniform(0.9, 1.1, (19, 241, 1, 1)),
    "one kernel repeated": np.tile(NUMBERS.standard_normal((8, 1, 3, 3)), (1, 16, 1, 1)),
}


def convolve(weight, x):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("ncyxij,ocij->noyx", windows.astype(np.float64), weight.astype(np.float64))


def half_algorithms(device, weight):
    """With half arithmetic, each one that takes the layer; else the planner's pick."""
    names = [it.name for it in device.algorithms]
    if "gemm_fp16" not in names:
        return [None]
    winograd = weight.shape[2] == 3 and rounds_evenly(weight)
    return ["gemm_fp16", *["winograd_fp16"] * winograd]


def assert_within_contract(device, weight, x):
    weight, x = weight.astype(np.float32), x.astype(np.float32)
    scale = float(np.abs(x).max()) * float(np.abs(weight).sum(axis=(1, 2, 3)).max())
    for algorithm in half_algorithms(device, weight):
        run = prepare_on(device, cs.Conv2d(weight), "fp16", algorithm=algorithm)
        assert np.abs(run(x) - convolve(weight, x)).max() <= SHARE * scale, algorithm


@pytest.mark.parametrize("name", [*EVEN, *UNEVEN])
def test_long_half_sums_are_only_for_weights_whose_roundings_cancel(name):
    assert rounds_evenly(HARD[name].astype(np.float32)) == (name in EVEN)


@pytest.mark.parametrize("name", HARD)
def test_terms_of_one_sign(device, name):
    if device.info.name != "cpu" and name not in ("equal", "small after large"):
        pytest.skip("each layer costs a build")
    weight = HARD[name]
    images = np.concatenate([np.sign(weight[:3]), np.ones_like(weight[:1])])
    x = np.concatenate([np.tile(images, (1, 1, 2, 2)) * it for it in np.linspace(1, 2, 12)])
    assert_within_contract(device, weight, x)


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
    pinned = half_algorithms(device, DENSE)[0]
    half = prepare_on(device, OVERFLOWING[name], "fp16", algorithm=pinned)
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
    run = prepare_on(
        device, cs.Conv2d(weight), "fp16", algorithm=half_algorithms(device, weight)[0]
    )
    x = np.random.default_rng(1).standard_normal((4, 576, 1, 1), np.float32)
    calm = run(x).copy()
    x[1], x[2], x[3] = 1e30, np.inf, np.nan
    y = run(x)
    assert np.array_equal(y[0], calm[0])
    exact = convolve(weight, x[1:2])[0]
    assert np.abs(y[1] - exact).max() <= SHARE * np.abs(exact).max()
