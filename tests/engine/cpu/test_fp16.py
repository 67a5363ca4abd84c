"""Half arithmetic on Arm. Where the processor lacks it, the tests pin what fp16 falls back to."""

import os

import numpy as np
import pytest

import convserve as cs
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.gemm.fp16 import safe_runs
from convserve.model.precision import TOLERANCES

ALGORITHM = "gemm_fp16" if "fp16" in CpuDevice(threads=1).library.features else "gemm"
LOST = 2.0**-11 * 0.99  # added to 1 in halves, this changes nothing
NUMBERS = np.random.default_rng(0)
DENSE = NUMBERS.standard_normal((20, 576))


def run_pointwise(weight, x, layout="nchw"):
    """Of [output, channel] weights on [pixel, channel] values, as [pixel, output]."""
    layer = cs.Conv2d(weight.astype(np.float32)[..., None, None])
    run = cs.prepare(layer, device="cpu", precision="fp16", tune="off", algorithm=ALGORITHM)
    shape = (len(x), 1, 1, -1) if layout == "nhwc" else (len(x), -1, 1, 1)
    return run(x.astype(np.float32).reshape(shape), layout=layout).reshape(len(x), -1)


def assert_within_contract(weight, x, layout="nchw"):
    weight, x = (it.astype(np.float32).astype(np.float64) for it in (weight, x))
    scale = np.abs(x).max() * np.abs(weight).sum(axis=1).max()
    error = np.abs(run_pointwise(weight, x, layout) - x @ weight.T).max()
    assert error <= TOLERANCES["fp16"].share_of_scale * scale


def test_it_is_offered_only_at_fp16_and_on_a_core_that_has_it():
    layer = cs.Conv2d(np.ones((8, 8, 3, 3), np.float32))
    offered = {
        precision
        for precision in TOLERANCES
        if "gemm_fp16" in cs.algorithms(layer, (1, 8, 9, 9), device="cpu", precision=precision)
    }
    emulated = {"cortex-a53": False, "cortex-a76": True}
    has_it = emulated.get(os.environ.get("QEMU_CPU"), ALGORITHM == "gemm_fp16")
    assert offered == ({"fp16"} if has_it else set())


def test_evenly_spread_weights_get_the_longest_half_sums():
    assert safe_runs(DENSE, DENSE.astype(np.float16), 8) == 6


@pytest.mark.parametrize("spacing", [1, 8])
def test_small_terms_after_a_large_one_are_not_lost(spacing):
    weight = np.full((1, 240), LOST)
    if spacing > 1:  # now each later run's total is just too small to count
        weight[0, 8:] /= 8
    weight[0, 0] = 1
    assert safe_runs(weight, weight.astype(np.float16), 8) < 6
    assert_within_contract(weight, np.ones((1, 240)))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("depth", [1, 5, 8, 13, 48, 241, 576])
def test_terms_of_one_sign(depth, layout):
    weight = NUMBERS.uniform(0.9, 1.1, (19, depth))
    assert_within_contract(weight, np.linspace(1, 2, 37)[:, None] * np.ones(depth), layout)


@pytest.mark.parametrize(("inputs", "weights"), [(1e7, 1e-3), (1e-7, 1e3), (1e-30, 1), (0, 1)])
def test_values_outside_the_range_of_halves(inputs, weights):
    assert_within_contract(DENSE * weights, np.sign(DENSE[:7]) * inputs)


def test_an_image_is_unmoved_by_its_batch():
    x = np.random.default_rng(1).standard_normal((4, 576))
    calm = run_pointwise(DENSE, x)
    x[1], x[2], x[3] = 1e30, np.inf, np.nan
    assert np.array_equal(run_pointwise(DENSE, x)[0], calm[0])
