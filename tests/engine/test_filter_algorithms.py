"""The Fourier, low-rank and running algorithms, on every device, against float64."""

import random
from dataclasses import replace

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.ir.constants import Constants
from convserve.ir.problems import Convolve, Pool
from convserve.ir.problems.window import BORDERS
from convserve.ir.structure import Structure
from convserve.ir.tensors import REAL_DTYPES, Form, Tensor
from tests.support.cases import ACTIVATIONS, SMALL, random_structure
from tests.support.devices import open_test_device

NAMES = ("fft", "low_rank", "running_sum", "running_extreme", "whole_separable", "small_separable")


def rounds(device, many):
    """On OpenCL, each new form costs a build."""
    return 1 + many // 60 if device.info.name != "cpu" else many // 6 if SMALL else many


def geometry(name, pick, far):
    """A kernel, padding and sizes. With `far`, padding may be longer than the image."""
    least, most = 6 if name == "fft" else 1, 11 if name == "whole_separable" else 15
    kernel = pick.choice(
        [(1, pick.randint(32, 90)), (pick.randint(32, 40), 1)]
        + [(pick.randint(least, most), pick.randint(least, most))] * 4
    )
    if name == "small_separable":
        kernel = pick.choice([(3, 3), (5, 5)])
    before = [pick.randrange(taps) for taps in kernel]
    pads = (*before, *(taps - 1 - it for taps, it in zip(kernel, before, strict=True)))
    tall, wide = pick.choice([(3, 3), (30, 30), (9, 300 if SMALL else 1200), (70, 90)])
    size = [pick.randint(1, tall), pick.randint(1, wide)]
    size[1] += 80 * (name == "small_separable")
    return kernel, pads, [n + taps * (not far) for n, taps in zip(size, kernel, strict=True)]


def random_problem(name, pick, dtypes=REAL_DTYPES):
    kernel, pads, size = geometry(name, pick, far=pick.random() < 0.5)
    layout = pick.choice(["nchw", "nhwc"])
    src, dst = (Form(layout, pick.choice(["float32", *dtypes])) for _ in "io")
    images, groups, inputs, outputs = pick.randint(1, 2), pick.choice([1, 2, 3, 4, 7]), 1, 1
    if name == "running_extreme":
        shape, kind = (images, groups, *size), pick.choice(["max", "min"])
        return Pool(
            reads=(Tensor(shape, src),),
            writes=Tensor(shape, src),
            kernel=kernel,
            pads=pads,
            kind=kind,
        )
    structure, dilation = random_structure(kernel, pick), (1, 1)
    if name == "running_sum":
        structure = Structure(1, box=True, mirror=1)
    if name == "whole_separable":
        structure = structure._replace(rank=1, alike=True, whole=True)
        src = src._replace(dtype="uint8")
    if name == "small_separable":
        structure = structure._replace(rank=1, alike=True, whole=True, int16=True)
        src, dst, groups = Form(layout, "uint8"), Form(layout, "int16"), pick.randint(1, 4)
        if pick.random() < 0.4:
            structure, dst = structure._replace(int16=False, mean=True, mirror=1), src
    if layout == "nhwc":
        structure = structure._replace(alike=True)
    if name == "fft" and pick.random() < 0.5:
        structure, groups = Structure(), pick.randint(1, 2)
        inputs, outputs = pick.randint(1, 3), pick.randint(1, 3)
        dilation = tuple(pick.randint(1, 2) if taps > 1 else 1 for taps in kernel)
        pads = tuple(pad * dilation[at % 2] for at, pad in enumerate(pads))
        dst = dst._replace(layout=pick.choice(["nchw", "nhwc"]))
    problem = Convolve(
        reads=(Tensor((images, groups * inputs, *size), src),),
        writes=Tensor((images, groups * outputs, *size), dst),
        kernel=kernel,
        dilation=dilation,
        pads=pads,
        padding_mode=pick.choice(BORDERS) if any(pads) else "zeros",
        groups=groups,
        structure=structure,
    )
    if name == "small_separable" or pick.random() < 0.6:
        return problem
    problem = replace(problem, activation=pick.choice(ACTIVATIONS))
    return problem.with_residual() if pick.random() < 0.4 else problem


def check(bench, name, pick):
    found = candidates(bench.device, bench.problem, name)
    assert found, bench.problem
    for candidate in pick.sample(found, min(len(found), 1 + (bench.device.info.name == "cpu"))):
        assert bench.check(candidate).passed, f"{candidate} on {bench.problem}"


@pytest.mark.parametrize("name", NAMES)
def test_random_problems(device_name, name):
    if not any(it.name == name for it in open_test_device(device_name).algorithms):
        pytest.skip("for the CPU alone")
    pick = random.Random(name)
    for _ in range(rounds(open_test_device(device_name), 60)):
        device = open_test_device(device_name, threads=pick.randint(1, 3))
        check(CandidateBench(device, random_problem(name, pick)), name, pick)


@pytest.mark.parametrize("name", NAMES[:4])
def test_a_nan_or_an_infinity_stays_in_its_windows(device, name):
    pick = random.Random(name)
    for _ in range(rounds(device, 24)):
        problem = random_problem(name, pick, ["float32"])
        reads = problem.sample_reads()
        for value in pick.choices([np.nan, np.inf, -np.inf], k=3):
            reads[0][tuple(map(pick.randrange, reads[0].shape))] = value
        check(CandidateBench(device, problem, reads=reads), name, pick)


def blur(shape, kernel, form=Form()):  # noqa: B008
    """A box filter, and its constants."""
    tensor, pads = Tensor(shape, form), [taps // 2 for taps in kernel] * 2
    structure = Structure(1, box=True, mirror=1, alike=True)
    problem = Convolve(
        reads=(tensor,),
        writes=tensor,
        kernel=kernel,
        pads=(*pads,),
        groups=shape[1],
        structure=structure,
    )
    weight = np.full(problem.weight_shape, 1 / problem.fan_in, np.float32)
    return problem, Constants.of(object(), weight, np.zeros(shape[1], np.float32))


@pytest.mark.parametrize("name", NAMES[:3])
def test_the_largest_float_neither_overflows_nor_spoils_other_windows(device, name):
    """Maps and depth pictures mark missing pixels with it."""
    problem, constants = blur((1, 1, 40, 70), (7, 7))
    (x,) = problem.sample_reads()
    x[0, 0, 10:20, 10:20] = np.finfo(np.float32).min / 2
    bench = CandidateBench(device, problem, constants, [x])
    bench.run(candidates(device, problem, name)[0])
    exact = problem.reference([x.astype(np.float64)], constants.load())
    np.testing.assert_allclose(bench.output, exact, rtol=1e-5, atol=1e-5)


def test_a_running_sum_does_not_drift_after_a_loud_passage(device):
    problem, constants = blur((1, 1, 1, 20_000), (1, 101))
    (x,) = problem.sample_reads()
    x[..., :10_000] *= 1e7
    bench = CandidateBench(device, problem, constants, [x])
    bench.run(candidates(device, problem, "running_sum")[0])
    exact = problem.reference([x.astype(np.float64)], constants.load())
    np.testing.assert_allclose(bench.output[..., 10_051:], exact[..., 10_051:], rtol=0, atol=1e-6)


def test_strict_takes_no_transform(device):
    problem = replace(blur((1, 1, 40, 70), (7, 7))[0], precision="fp32-strict")
    assert not {it.algorithm.name for it in candidates(device, problem)} & set(NAMES)


def test_every_convolution_takes_a_border_that_repeats_the_image_many_times(device):
    pick = random.Random(0)
    on_cpu = device.info.name == "cpu"
    for border in BORDERS[1:] if on_cpu else ["symmetric"]:
        problem = replace(
            blur((1, 3, 2, 3), (7, 9))[0], padding_mode=border, structure=Structure(1)
        )
        bench = CandidateBench(device, problem)
        names = dict.fromkeys(it.algorithm.name for it in candidates(device, problem))
        for name in names if on_cpu else ["depthwise"]:  # all share one function, and cost a build
            check(bench, name, pick)
