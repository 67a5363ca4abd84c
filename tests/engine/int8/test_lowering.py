"""Pipelines with Quantize nodes: what stays in 8 bits, and that each node is within one step."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.ir.problems.quantised import QuantisedConvolve
from tests.support.devices import prepare_on
from tests.support.onnx_models import normal

X = 2 * normal(2, 8, 10, 12)
FINE, COARSE, SIGNED = (
    ops.Quantize(0.03, 131),
    ops.Quantize(0.07, 20),
    ops.Quantize(0.05, -3, "int8"),
)
BY_CHANNEL = ops.Quantize(np.linspace(0.02, 0.09, 8), 128)


def conv(kernel=3, groups=1, **more):
    random = np.random.default_rng(kernel)
    weight = random.integers(-128, 128, (8, 8 // groups, kernel, kernel), np.int8)
    given = {"bias": normal(8), "weight_scale": random.uniform(1, 2, 8) / 200 / kernel} | more
    return cs.Conv2d(weight, padding=kernel // 2, groups=groups, **given)


def chain(*steps):
    """Each step is an op of the one before, or an op and the positions of its inputs; x is 0."""
    nodes = []
    for at, step in enumerate(steps):
        op, *inputs = step if isinstance(step, tuple) else (step, at)
        nodes.append(cs.Node(f"n{at + 1}", op, [f"n{it}" for it in inputs]))
    return cs.Pipeline("n0", nodes, nodes[-1].name)


def by_definition(pipeline):
    values = {"n0": X.astype(float)}
    for node in pipeline.nodes:
        values[node.name] = node.op.reference(*(values[name] for name in node.inputs)).astype(float)
    return values[pipeline.nodes[-1].name]


def kinds(pipeline):
    """Between the input's rounding and the output's real numbers."""
    tasks = lower(pipeline, Signature.of_shapes(pipeline, [X.shape])).tasks
    return " ".join(type(it.problem).__name__.removeprefix("Quantised") for it in tasks[1:-1])


RELU, SIGMOID = ops.Activation("relu"), ops.Activation("sigmoid")
ADD, MULTIPLY = ops.Binary("add"), ops.Binary("multiply")
WIDEST = ops.Pool("max", 3, stride=1, padding=1)
UPSCALE = ops.ConvTranspose2d(
    conv(2, 2).weight, normal(8), stride=2, groups=2, weight_scale=conv(2).weight_scale
)
CASES = {
    "layer": ("Convolve", FINE, conv(), COARSE),
    "relu": ("Convolve", SIGNED, conv(), RELU, SIGNED),
    "own relu6": ("Convolve", FINE, conv(activation="relu6", flip=True), COARSE),
    "weight zero points": ("Convolve", FINE, conv(weight_zero_point=np.arange(8) * 9), COARSE),
    "huge bias": ("Convolve", FINE, conv(weight_scale=[1e-12] * 4 + [1e-3] * 4), FINE),
    "coarse sums": ("Convolve", COARSE, conv(1, weight_scale=0.5), ops.Quantize(0.01, 9)),
    "activations": ("Lookup", FINE, SIGMOID, COARSE, (MULTIPLY, 1, 3), FINE, RELU, SIGNED),
    "difference": ("Pool Combine", FINE, WIDEST, (ops.Binary("subtract"), 2, 1), RELU, COARSE),
    "gate": ("Pool Combine", FINE, ops.GlobalPool("max"), (MULTIPLY, 2, 1), COARSE),
    "max pool": ("Pool", FINE, ops.Pool("max", 3, stride=2, padding=1), FINE),
    "average": ("Pool", FINE, ops.Pool("average", 3, padding=1, count_padding=True), SIGNED),
    "bilinear": ("Resize", FINE, ops.Resize("bilinear", size=(13, 17)), COARSE),
    "pad": ("StridedCopy", SIGNED, ops.Pad((0, 0, 1, 2), (0, 1, 0, 0)), SIGNED),
    "transposed layer": ("Convolve StridedCopy", FINE, UPSCALE, COARSE),
    "scales by channel": ("Convolve", BY_CHANNEL, conv(groups=8), RELU, BY_CHANNEL),
}
MIXED = {
    "silu on the sums": (FINE, conv(activation="silu"), COARSE),
    "softmax": (FINE, ops.Softmax(1), ops.Quantize(1 / 256)),
    "float weights": (FINE, cs.Conv2d(normal(8, 8, 1, 1)), COARSE),
    "concat": (FINE, (SIGMOID, 0), (ops.Concat(), 1, 2), COARSE),
    "transposed": (ops.Transpose((0, 3, 1, 2)), FINE, ops.Reshape((2, -1)), SIGMOID, FINE),
    "scales by channel, dense": (BY_CHANNEL, conv(), COARSE),
    "a mean of codes and floats": (FINE, (ADD, 0, 1), ops.Reduce("mean", (2, 3)), FINE),
    "16 bits": (FINE, conv(), ops.Quantize(0.001, -5, "int16")),
}
ON_OPENCL = "layer", "activations", "pad", "scales by channel", "silu on the sums", "concat"
ON_OPENCL += ("a mean of codes and floats",)


def assert_within_a_step(device, case, pipeline):
    if device.info.name != "cpu" and not device.info.is_gpu and case not in ON_OPENCL:
        pytest.skip("each costs several builds")
    step = pipeline.nodes[-1].op.scale
    gaps = np.abs(prepare_on(device, pipeline)(X) - by_definition(pipeline))
    steps = gaps / (step.reshape(-1, 1, 1) if step.size > 1 else step)
    assert steps.max() < 1.01
    assert (steps > 0.5).mean() < 0.03


@pytest.mark.parametrize("case", CASES)
def test_work_between_roundings_is_done_on_codes(device, case):
    expected, *steps = CASES[case]
    assert kinds(chain(*steps)) == expected
    assert_within_a_step(device, case, chain(*steps))


@pytest.mark.parametrize("case", MIXED)
def test_float_nodes_may_sit_between_roundings(device, case):
    assert_within_a_step(device, case, chain(*MIXED[case]))


def test_a_layer_takes_the_activations_after_it_as_one_table():
    silu = SIGMOID, ops.Quantize(1 / 255), (MULTIPLY, 3, 5), COARSE
    assert kinds(chain(FINE, conv(), FINE, *silu, conv(1), FINE)) == "Convolve Convolve"


def test_a_rounding_for_each_reader_costs_nothing():
    assert kinds(chain(FINE, conv(), COARSE, (COARSE, 2), (ADD, 3, 4), FINE)) == "Convolve"


def test_sums_that_are_not_rounded_come_out_exact(device):
    layer = conv(weight_scale=1, bias=np.arange(8))
    pipeline = chain(ops.Quantize(1 / 32, 128), layer)
    prepared = prepare_on(device, pipeline)
    assert np.array_equal(prepared(X), by_definition(pipeline))
    assert any(isinstance(it.problem, QuantisedConvolve) for it in prepared.plan.steps)


def test_sums_that_could_pass_32_bits_are_done_in_floats():
    layer = cs.Conv2d(np.full((1, 70000, 1, 1), 127, np.int8), weight_scale=1)
    pipeline = chain(ops.Quantize(1), layer)
    y = cs.prepare(pipeline)(np.full((1, 70000, 1, 1), 255, np.float32))
    assert y.item() == pytest.approx(70000 * 127 * 255, rel=1e-4)


def test_values_beyond_the_grid_saturate(device):
    x = np.array([-np.inf, -9, 0.25, 0.75, 1e30, np.inf], np.float32)
    y = prepare_on(device, chain(ops.Quantize(0.5, 3)))(x)
    assert y.tolist() == [-1.5, -1.5, 0, 1, 126, 126]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "scale is 0.0; expected a positive number"),
        ((1, 256), "whole numbers that fit uint8"),
        (([1, 2], [0, 0, 0]), r"zero_point.shape .* one number or \[2\]"),
        ((1, 0, "int4"), "dtype"),
    ],
)
def test_a_grid_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(cs.Error, match=message):
        ops.Quantize(*arguments)


def test_half_precision_leaves_the_integer_work_as_it_is(device):
    pipeline = chain(FINE, conv(), COARSE, conv(groups=8), FINE)
    x = FINE.reference(X)  # on the grid, so that rounding it to half changes no code
    plain, half = (prepare_on(device, pipeline, it)(x) for it in ("fp32", "fp16"))
    assert np.abs(plain - half).max() < FINE.scale / 4
