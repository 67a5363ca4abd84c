"""The problems other than convolution, in every form that a device takes, against float64."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.ir import problems
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems.elementwise import Instruction
from convserve.ir.tensors import PLAIN, REAL_DTYPES, Form, Tensor
from tests.support.cases import ACTIVATIONS, form_pairs

IMAGE = (2, 37, 9, 11)


def problem_of(op, *shapes):
    names = [f"x{i}" for i in range(len(shapes))]
    pipeline = cs.Pipeline(names, [cs.Node("y", op, names)], "y")
    return lower(pipeline, Signature.of_shapes(pipeline, shapes)).tasks[-1].problem


def convert(shape):
    return problems.Convert(reads=(Tensor(shape),), writes=Tensor(shape))


def then(problem, activation):
    step = Instruction(activation.kind, (len(problem.reads),), *activation[1:])
    return replace(problem, chain=(*problem.chain, step))


def transposed(channels, shape, **geometry):
    return problem_of(
        ops.ConvTranspose2d(np.ones((channels, *shape)), **geometry), (2, channels, 5, 6)
    )


PROBLEMS = {
    "convert": [convert(shape) for shape in (IMAGE, (1, 3, 70, 131), (3, 1, 1, 5), (7, 9), ())],
    "activate": [
        problem_of(
            ops.Activation(*activation[: 1 + len(FUNCTIONS[activation.kind].parameters)]), shape
        )
        for shape in (IMAGE, (3, 1001))
        for activation in ACTIVATIONS[1:]
    ],
    "binary": [
        then(problem_of(ops.Binary(kind), left, right), activation)
        for kind, left, right, activation in [
            ("add", IMAGE, IMAGE, ACTIVATIONS[1]),
            ("multiply", IMAGE, (2, 37, 1, 1), ACTIVATIONS[4]),
            ("subtract", (1, 1, 9, 1), IMAGE, ACTIVATIONS[0]),
            ("divide", (2, 1, 9, 11), (1, 37, 1, 11), ACTIVATIONS[2]),
            ("prelu", IMAGE, (37, 1, 1), ACTIVATIONS[0]),
            ("add", (2, 1, 3, 1, 5, 2), (4, 1, 6, 1, 2), ACTIVATIONS[5]),
            ("multiply", (3, 9000), (), ACTIVATIONS[0]),
        ]
    ],
    "softmax": [
        problem_of(ops.Softmax(axis), shape)
        for axis, shape in [
            (-1, (3, 1000)),
            (1, IMAGE),
            (0, (5, 3)),
            (-1, (4, 1)),
            (1, (2, 16, 4, 70)),
        ]
    ],
    "concat": [
        problem_of(ops.Concat(1), (2, 8, 5, 3), (2, 20, 5, 3), (2, 3, 5, 3)),
        problem_of(ops.Concat(1), (2, 1, 5, 3), (2, 6, 5, 3)),
        problem_of(ops.Concat(3), (2, 5, 4, 1), (2, 5, 4, 7)),
        problem_of(ops.Concat(0), (1, 7), (3, 7)),
        problem_of(ops.Concat(2), (2, 6, 400), (2, 6, 100), (2, 6, 25)),
    ],
    "rearrange": [
        problem_of(ops.Split(2, 1), (2, 39, 5, 3)),
        problem_of(ops.Slice((4,), (9,), (1,)), IMAGE),
        problem_of(ops.Slice((1, -1, 0), (30, -99, 99), (1, 2, 3), (3, -2, 2)), IMAGE),
        problem_of(ops.Pad((0, 0, 1, 2), (0, 0, 3, 0), 0.5), IMAGE),
        problem_of(ops.Pad((0, 4, 0, 0), (1, 1, 0, 0)), (1, 1, 3, 3)),
        problem_of(ops.Transpose((0, 2, 3, 1)), IMAGE),
        problem_of(ops.Transpose((3, 0, 2, 1)), IMAGE),
        problem_of(ops.Transpose((0, 1, 4, 2, 5, 3)), (1, 3, 2, 2, 5, 7)),
        problem_of(ops.Transpose((1, 0)), (70, 130)),
    ],
    "pool": [
        problem_of(op, shape)
        for kind in ("max", "average")
        for op, shape in [
            (ops.Pool(kind, 3, stride=2, padding=1), IMAGE),
            (ops.Pool(kind, (2, 3), stride=2, ceil_mode=True, count_padding=True), IMAGE),
            (
                ops.Pool(kind, 3, stride=1, dilation=2, padding=(1, 2, 0, 3), count_padding=True),
                IMAGE,
            ),
            (ops.GlobalPool(kind), (2, 300, 7, 7)),
            (ops.GlobalPool(kind), (1, 5, 40, 23)),
        ]
    ],
    "resize": [
        problem_of(ops.Resize(mode, size), IMAGE)
        for mode in ("nearest", "bilinear")
        for size in ((18, 22), (4, 13), (1, 1))
    ],
    "interleave": [
        transposed(4, (19, 2, 2), stride=2),
        transposed(6, (3, 3, 4), stride=(2, 3), padding=1, output_padding=1, groups=2),
        transposed(2, (5, 3, 3), dilation=2, padding=(0, 1, 2, 0), activation="silu"),
    ],
    "frame": [
        problem_of(ops.Image(format, size, fit=fit, channels=order, mean=9.0, scale=0.5), shape)
        for format, order, fit, size, shape in [
            ("rgb", "rgb", "stretch", (40, 300), (2, 31, 64)),
            ("bgr", "rgb", "letterbox", (35, 20), (1, 30, 150)),
            ("grey", "grey", "cover", (9, 9), (2, 20, 33)),
            ("grey", "bgr", "letterbox", (9, 29), (1, 20, 33)),
            ("nv12", "bgr", "letterbox", (17, 17), (2, 36, 50)),
        ]
    ],
}


def in_every_form(device, problem):
    """On OpenCL each pair of forms is a build, so there it takes a few, spread over the tests."""
    wide = len(problem.output_shape) == 4
    pairs = form_pairs(device, "fp16", REAL_DTYPES)
    if isinstance(problem, problems.Frame):
        pairs = [(Form(dtype="uint8"), dst) for src, dst in pairs if src == PLAIN]
    formed = [
        problem.in_forms(src, dst)
        for src, dst in pairs
        if wide or src.layout == dst.layout == "nchw"
    ]
    usable = [it for it in formed if candidates(device, it)]
    if device.info.name == "cpu":
        return usable
    home = device.forms("fp32")[0] if wide else PLAIN
    own = [it for it in usable if it.dst == home and it.src.dtype != "float16"]
    count = 8 if device.info.is_gpu else 3 if isinstance(problem, problems.Convert) else 0
    pick = random.Random(f"{type(problem).__name__} {len(usable)}")
    return (own or usable)[:1] + pick.sample(usable, min(len(usable), count))


@pytest.mark.parametrize("kind", PROBLEMS)
def test_op_matches_the_reference(device, kind):
    for problem in PROBLEMS[kind]:
        forms = in_every_form(device, problem)
        assert forms, problem
        for formed in forms:
            bench = CandidateBench(device, formed)
            for candidate in candidates(device, formed):
                assert bench.check(candidate).passed, formed


@pytest.mark.parametrize(
    "shape",
    [(3, 2, 5), (2, 70, 1), (5, 200, 3), (1, 7, 33_000), (1, 13, 33_000), (1, 19, 33_000)],
    ids=str,
)
def test_lines_shorter_and_longer_than_what_a_work_item_holds(device, shape):
    whole, line = Tensor(shape), Tensor((shape[1], 1))
    for problem in (
        problems.Softmax(reads=(whole,), writes=whole, axes=(1,)),
        problems.Normalise(reads=(whole, line, line), writes=whole, axes=(1,), epsilon=1e-2),
    ):
        reads = problem.sample_reads()
        reads[0][0, -1, 0] = np.nan
        bench = CandidateBench(device, problem, reads=reads)
        assert bench.check(candidates(device, problem)[0]).passed, problem


@pytest.mark.parametrize("kind", ["activate", "binary", "pool"])
def test_a_nan_is_passed_on_and_goes_no_further(device, kind):
    for problem in PROBLEMS[kind]:
        formed = next(it for it in in_every_form(device, problem) if it.src.dtype[0] == "f")
        reads = formed.sample_reads()
        reads[0].reshape(-1)[::29] = np.nan
        assert (
            CandidateBench(device, formed, reads=reads).check(candidates(device, formed)[0]).passed
        ), formed


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 255), ("uint16", 65535)])
def test_integer_outputs_round_to_even_and_saturate(device, dtype, most):
    values = np.array([-3, 0.5, 1.5, 2.5, 2.51, 254.5, 1e9, math.inf, -math.inf, math.nan], "f")
    problem = convert(values.shape).in_forms(PLAIN, Form(dtype=dtype))
    bench = CandidateBench(device, problem, reads=[values])
    bench.run(candidates(device, problem)[0])
    assert bench.output.tolist() == [0, 0, 2, 2, 3, 254, most, most, 0, 0]
