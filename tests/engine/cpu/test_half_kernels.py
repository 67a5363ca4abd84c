"""The kernels that compute in half precision, each against float64."""

import random
from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice
from convserve.ir.access import Access
from convserve.ir.functions import Activation
from convserve.ir.problems import Attention, Elementwise, MatMul
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.tensors import Form, Tensor
from convserve.model.precision import TOLERANCES
from tests.engine.test_ops import problem_of
from tests.support.cases import ACTIVATIONS, WINDOWS, conv_problem, random_problem
from tests.support.devices import open_test_device

pytestmark = pytest.mark.skipif(
    "fp16" not in CpuDevice(threads=1).library.features, reason="needs Arm's half arithmetic"
)
HALVES = Form("nhwc", "float16")
IMAGE = 2, 77, 5, 6
FUNCTIONS = [*ACTIVATIONS, Activation("gelu"), Activation("tanh")]


def assert_right(name, problem, threads=1, reads=None):
    device = open_test_device("cpu", threads)
    wanted = candidates(device, problem, name)
    assert wanted, problem
    bench = CandidateBench(device, problem, reads=reads)
    for candidate in wanted:
        error, tolerance = bench.check(candidate)
        assert error <= tolerance, f"{candidate} on {problem}"


def varied(problem, pick, sources=(HALVES,), destinations=(HALVES,)):
    """With any activation, perhaps a residual, and perhaps among a wider tensor's channels."""
    problem = replace(problem, activation=pick.choice(FUNCTIONS), in_half=True)
    problem = problem.with_residual() if pick.random() < 0.4 else problem
    src, dst = pick.choice(sources), pick.choice(destinations)
    if src == HALVES and pick.random() < 0.3:
        src = src._replace(pitch=problem.in_channels + pick.choice([1, 8]))
    return problem.in_forms(src, dst)


def padding_for(pick, kernel):
    return {
        "padding": [pick.randint(0, kernel[i % 2] // 2 + 1) for i in range(4)],
        "padding_mode": pick.choice(["zeros", "zeros", "reflect", "replicate", "circular"]),
    }


@pytest.mark.parametrize("window", WINDOWS)
def test_gemm(window):
    pick = random.Random(window)
    others = Form(), Form("nhwc"), Form("nhwc", "uint8"), Form("nchw", "float16")
    for grouping in pick.choice(["dense", "blocks"]), pick.choice(["few", "grouped"]):
        problem = random_problem(window, grouping, 0, "fp16")
        problem = varied(
            problem, pick, (HALVES, pick.choice(others)), (HALVES, HALVES, *others[:2])
        )
        assert_right("gemm_fp16", replace(problem, in_half=pick.random() < 0.8), pick.randint(1, 3))


@pytest.mark.parametrize("long_runs", [True, False])
@pytest.mark.parametrize(("channels", "outputs"), list(product([3, 12], [8, 16])))
def test_every_height_of_the_register_tile(channels, outputs, long_runs):
    for pixels in (*range(1, 10), 19) if long_runs else (1, 2, 7):
        problem = conv_problem((1, channels, 5, pixels), outputs, (5, 1), "fp16")
        problem = replace(problem, activation=ACTIVATIONS[2], in_half=long_runs).with_residual()
        assert_right("gemm_fp16", problem.in_forms(HALVES, HALVES))


@pytest.mark.parametrize("source", [Form(), Form("nhwc")])
def test_a_stem_reads_a_picture_of_floats(source):
    problem = conv_problem((2, 3, 9, 45), 24, (3, 3), "fp16", stride=2, padding=1)
    assert_right("gemm_fp16", replace(problem, in_half=True).in_forms(source, HALVES))


@pytest.mark.parametrize(("stride", "seed"), list(product([1, 2], range(6))))
def test_winograd(stride, seed):
    pick = random.Random(f"{stride} {seed}")
    channels, outputs = pick.choice([8, 13, 16, 40, 72]), pick.choice([5, 8, 16, 27, 40, 48])
    shape = pick.choice([1, 2]), channels, pick.randint(3, 9), pick.randint(3, 45 - channels // 2)
    geometry = padding_for(pick, (3, 3))
    problem = conv_problem(shape, outputs, (3, 3), "fp16", stride=stride, **geometry)
    assert_right("winograd_fp16", varied(problem, pick, (HALVES, HALVES, Form())), 1 + seed % 3)


@pytest.mark.parametrize("window", [it for it in WINDOWS.values() if it], ids=str)
def test_depthwise(window):
    (kernel, stride, dilation), pick = window, random.Random(str(window))
    channels, geometry = pick.choice([8, 13, 24]), padding_for(pick, kernel)
    shape = pick.choice([1, 2]), channels, pick.randint(7, 9), pick.choice([7, 12, 23, 47])
    geometry |= {"stride": stride, "dilation": dilation}
    problem = conv_problem(shape, channels, kernel, "fp16", channels, **geometry)
    assert_right("depthwise_fp16", varied(problem, pick), pick.randint(1, 3))


@pytest.mark.parametrize(
    ("name", "stride", "groups"),
    [
        ("gemm_fp16", 1, 1),
        ("winograd_fp16", 1, 1),
        ("winograd_fp16", 2, 1),
        ("depthwise_fp16", 1, 9),
    ],
)
def test_a_nan_or_an_infinity_stays_in_its_windows(name, stride, groups):
    problem = conv_problem(
        (1, 9, 9, 14), 36 // min(groups, 4), (3, 3), "fp16", groups, stride=stride
    )
    problem = replace(problem, activation=Activation("silu"), in_half=True).in_forms(HALVES, HALVES)
    (x,) = problem.sample_reads()
    x[0, 8, 2, 3], x[0, 0, 7, 11] = np.nan, np.inf
    assert_right(name, problem, reads=[x])


def test_they_are_offered_only_at_fp16():
    layer = cs.Conv2d(np.ones((8, 8, 3, 3), np.float32))
    offered = [
        it for it in TOLERANCES if "gemm_fp16" in cs.algorithms(layer, (1, 8, 9, 9), "cpu", it)
    ]
    assert offered == ["fp16"]


def in_halves(problem):
    return replace(problem.in_forms(HALVES, HALVES), in_half=True)


@pytest.mark.parametrize("activation", [*FUNCTIONS[1:], Activation("gelu_tanh")], ids=str)
def test_an_activation_of_every_half(activation):
    sizes = np.arange(0, 0x77D0, 7, dtype=np.uint16).view(np.float16)  # up to 32,000
    x = np.float32([*sizes, *-sizes, np.nan]).reshape(1, -1, 1, 1)
    step = Instruction(activation.kind, (0,), *activation[1:])
    problem = in_halves(
        Elementwise(reads=(Tensor(x.shape),), writes=Tensor(x.shape), chain=(step,))
    )
    bench = CandidateBench(open_test_device("cpu"), problem, reads=[x])
    bench.run(*candidates(bench.device, problem, "elementwise_fp16"))
    with np.errstate(all="ignore"):
        x, y, exact = x.ravel(), bench.output.ravel(), activation(x.ravel().astype(np.float64))
    assert np.array_equal(np.isnan(y), np.isnan(x))
    size = np.maximum(np.abs(exact), np.clip(np.abs(x), 2**-14, 1))
    assert np.nanmax(np.abs(y - exact) / size) < 1.5e-3


@pytest.mark.parametrize(
    ("name", "op", "shapes"),
    [
        *(
            ("elementwise_fp16", ops.Binary(kind), [IMAGE, other])
            for kind, other in zip(
                ["add", "subtract", "multiply", "divide", "min", "max", "prelu"],
                cycle([IMAGE, (2, 77, 1, 1)]),
            )
        ),
        ("copy_fp16", ops.Concat(1), [IMAGE, (2, 5, 5, 6)]),
        ("pool_fp16", ops.Pool("max", 3, stride=2, padding=1), [(1, 95, 5, 6)]),
        ("pool_fp16", ops.Pool("average", 3, stride=1, padding=1), [(1, 55, 5, 6)]),
        ("resize_fp16", ops.Resize("nearest", scale=2), [IMAGE]),
        ("resize_fp16", ops.Resize("bilinear", (7, 9)), [IMAGE]),
    ],
)
def test_other_ops(name, op, shapes):
    assert_right(name, in_halves(problem_of(op, *shapes)), threads=2)


def test_a_chain_with_numbers_and_a_scale_for_each_channel():
    steps = (
        Instruction("multiply", (0, 2)),
        Instruction("add", (Literal(0.25), 3)),
        Instruction("silu", (4,)),
        Instruction("subtract", (5, 1)),
        Instruction("clip", (6,), -1, 2),
        Instruction("multiply", (7, 4)),
    )
    shapes = IMAGE, (2, 1, 5, 6), (1, 77, 1, 1)
    reads = tuple(map(Tensor, shapes, (HALVES, HALVES, Form("nhwc"))))
    problem = Elementwise(reads=reads, writes=reads[0], chain=steps, in_half=True)
    assert_right("elementwise_fp16", problem, threads=2)


@pytest.mark.parametrize("form", [Form(), HALVES])
@pytest.mark.parametrize(("rows", "depth", "keys"), [(37, 8, 21), (5, 70, 135), (1, 3, 1)])
def test_products_and_attention(rows, depth, keys, form):
    shapes = (1, 2, rows, depth), (1, 2, depth, keys), (1, 2, keys, 19), (1, 2, rows, keys)
    reads, views = tuple(Tensor(it, form) for it in shapes), tuple(map(Access.whole, shapes))
    options = {"scale": depth**-0.5, "in_half": True}
    scores, result = Tensor(shapes[3]), Tensor((1, 2, rows, 19))
    assert_right("matmul_fp16", MatMul(reads=reads[:2], views=views[:2], writes=scores, **options))
    for count in (3, 4):
        problem = Attention(reads=reads[:count], views=views[:count], writes=result, **options)
        assert_right("attention_fp16", problem, threads=count - 2)
