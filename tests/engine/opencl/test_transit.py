"""Arrays on their way to a discrete card and back: copied by several threads, and as halves."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.devices import default_cache_dir
from tests.support.devices import prepare_on
from tests.support.opencl import open_opencl

SAME = cs.Conv2d(np.ones((1, 1, 1, 1)))


@pytest.fixture
def card():
    device = open_opencl(default_cache_dir(), shares_host_memory=False, vendor="nvidia")
    if not device.halves_in_transit:
        pytest.skip("this processor has no instructions for halves")
    return device


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_piece_of_a_long_copy_arrives(card, precision, threads):
    card.copy_threads = threads
    run = prepare_on(card, SAME, precision, algorithm="stencil")
    for seed in range(3):
        x = np.random.default_rng(seed).integers(-999, 999, (1, 1, 2051, 2053)).astype(np.float32)
        out = np.empty(x.size + seed, np.float32)[seed:].reshape(x.shape)  # at any alignment
        np.testing.assert_array_equal(run(x, out=out), x)


@pytest.mark.parametrize("width", [1, 7, 8, 1003])
def test_halving_rounds_as_numpy_does_and_writes_no_further_than_the_array(card, width):
    random = np.random.default_rng(width)
    x = np.float32(random.standard_normal(width) * 10.0 ** random.integers(-8, 4, width))
    x[1:7] = [np.nan, np.inf, 65519, 65520, 2049, 2051][: width - 1]
    room = np.full(width + 8, 7, np.float32)
    run = prepare_on(card, SAME, "fp16", algorithm="stencil")
    row, out = x.reshape(1, 1, 1, -1), room[:width].reshape(1, 1, 1, -1)
    run(np.zeros_like(row))
    execution = run._last_call()[0]
    execution.run([row], [out])  # a call would be done again in fp32, since it overflows
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(room, [*x.astype(np.float16), *[7] * 8])
    assert run.plan.halved == {0, 1}
    assert execution.replay(2) > 0


@pytest.mark.parametrize("weight", [2e-3, 0.2, 0.25])
def test_no_input_within_the_contracts_scale_overflows_a_half(card, weight):
    x = np.full((1, 1, 2, 2), 15_999 / weight, np.float32)
    run = prepare_on(card, cs.Conv2d(np.full((1, 1, 1, 1), weight)), "fp16")
    np.testing.assert_allclose(run(x), 15_999, rtol=5e-3)


def then(first, second):
    return cs.Pipeline("x", [cs.Node("a", first, "x"), cs.Node("y", second, "a")], "y")


@pytest.mark.parametrize(
    ("model", "precision", "dtype", "halved"),
    [
        (SAME, "tf32", np.float32, set()),
        (SAME, "fp16", np.uint8, {1}),
        (cs.Conv2d(np.full((1, 1, 1, 1), 1e-9)), "fp16", np.float32, set()),
        (then(SAME, ops.Softmax(3)), "fp16", np.float32, {0}),
        (then(ops.Softmax(3), SAME), "fp16", np.float32, {1}),
    ],
    ids=["tf32", "bytes in", "tiny weights", "softmax last", "softmax first"],
)
def test_only_floats_at_an_fp16_convolution_are_halved(card, model, precision, dtype, halved):
    x = np.arange(12, dtype=dtype).reshape(1, 1, 3, 4)
    run = prepare_on(card, model, precision)
    np.testing.assert_allclose(run(x), cs.prepare(model, tune="off")(x), rtol=2e-3)
    assert run.plan.halved == halved


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("side", [5, 801])
def test_the_calls_of_a_batch_arrive_without_being_joined(card, precision, side, monkeypatch):
    run = prepare_on(card, SAME, precision, algorithm="stencil")
    x = np.random.default_rng(0).integers(-999, 999, (3, 1, side, side)).astype(np.float32)
    y, parts = run(0 * x), [it[None].copy() for it in x]
    monkeypatch.delattr(np, "concatenate")
    run._last_call()[0].run_batch([parts], [y])
    assert (y == x).all()
