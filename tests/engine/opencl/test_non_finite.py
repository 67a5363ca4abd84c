"""A NaN or an infinity reaches the outputs whose window holds it, and changes no others."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.check.bench import CandidateBench
from convserve.engine.devices import default_cache_dir
from convserve.ir.functions import Activation
from convserve.ir.tensors import Form
from tests.support.cases import conv_problem
from tests.support.opencl import CARD, assert_confined, in_own_forms, open_opencl, tiny_problems


@cache
def opened(kind):
    return open_opencl(default_cache_dir(), **(CARD if kind == "card" else {}))


def each_output_tile(found):
    return {it.variant.outputs: it for it in found}.values()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["winograd", "subgroup_winograd"])
def test_winograd_on_blocks_of_channels(name, precision):
    device = opened("own")
    if name == "subgroup_winograd" and not device.traits.subgroups:
        pytest.skip("needs Intel's subgroups: scripts/test-opencl.sh")
    problem = conv_problem((3, 7, 11, 14), 9, (3, 3), precision, padding=(1, 0, 1, 2))
    problem = in_own_forms(device, name, problem.with_residual())
    assert_confined(device, problem, each_output_tile(candidates(device, problem, name)))


def test_winograd_in_the_callers_forms_with_reflected_edges():
    problem = conv_problem((3, 5, 9, 10), 6, (3, 3), padding=1, padding_mode="reflect")
    problem = replace(
        problem.in_forms(Form("nhwc", "float16"), Form()), activation=Activation("clip", 0.0, 6.0)
    )
    device = opened("own")
    assert_confined(device, problem, candidates(device, problem, "winograd")[-1:])


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        ((3, 3), {"padding": 1}),
        ((2, 5), {"dilation": (2, 3), "groups": 2, "padding": 2, "padding_mode": "circular"}),
    ],
)
def test_winograd_on_planes(kernel, geometry):
    device, problem = opened("card"), conv_problem((3, 6, 17, 19), 10, kernel, **geometry)
    problem = replace(problem.with_residual(), activation=Activation("leaky_relu", 0.1))
    general = candidates(device, problem, "winograd_gemm")[-1]
    assert_confined(device, problem, [general, refinements(device, problem, general)[0]])


@pytest.mark.parametrize(
    ("name", "case", "precision"),
    [
        *(("direct", it, "fp32") for it in ("3x3", "few", "whole groups", "ragged groups")),
        ("direct", "3x3", "fp16"),
        ("pointwise", "1x1", "fp32"),
        ("depthwise", "depthwise", "fp32"),
        ("implicit_gemm", "3x3", "fp32"),
        ("stencil", "ragged groups", "fp32"),
        ("subgroup", "few", "fp32"),
        ("subgroup", "1x1", "fp16"),
    ],
)
def test_padded_lanes_and_taps(name, case, precision):
    device = opened("own")
    if name == "subgroup" and not device.traits.subgroups:
        pytest.skip("needs Intel's subgroups: scripts/test-opencl.sh")
    problem = in_own_forms(device, name, tiny_problems(precision)[case])
    assert_confined(device, problem, candidates(device, problem, name)[:1])


@pytest.mark.parametrize("name", ["winograd", "winograd_gemm"])
def test_finite_values_that_overflow_inside_a_transform(name):
    device = opened("own")
    problem = in_own_forms(device, name, conv_problem((1, 4, 8, 8), 4, (3, 3)))
    x = np.zeros(problem.input_shape, np.float32)
    x[0, 0, 2, 2:4] = 3e38, -3e38
    bench = CandidateBench(device, problem, reads=[x])
    for candidate in each_output_tile(candidates(device, problem, name)):
        bench.run(candidate)
        assert np.isfinite(bench.output).all(), candidate
