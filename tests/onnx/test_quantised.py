"""Files as ONNX Runtime's quantiser writes them, and as PyTorch and NNCF do."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import convserve as cs
from convserve.ir.problems import Convolve, MatMul
from convserve.ir.problems.quantised import QuantisedConvolve, QuantisedMatMul
from tests.support.onnx_models import FIXTURES, by_onnxruntime, normal, parse

X = normal(1, 3, 12, 12)
NETWORK = """
    a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    d = Conv<pads=[1,1,1,1], group=8>(p, w2) s = Sigmoid(d) m = Mul(d, s) t = Add(m, p)
    l = LeakyRelu<alpha=0.1>(t) v = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(l)
    c = Concat<axis=1>(v, p) g = GlobalAveragePool(c) f = Flatten(g)
    e = Gemm<transB=1>(f, w3, b3) y = MatMul(e, w4)
"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._rest = iter([X, normal(*X.shape, seed=1)])

    def get_next(self):
        return next(({"x": x} for x in self._rest), None)


@pytest.fixture(scope="module")
def float_file(tmp_path_factory):
    weights = {
        "w1": normal(8, 3, 3, 3) / 5,
        "b1": normal(8),
        "w2": normal(8, 1, 3, 3) / 3,
        "w3": normal(12, 16),
        "b3": normal(12),
        "w4": normal(12, 40),
    }
    model = parse("float[1,3,12,12] x", NETWORK, **weights)
    del model.opset_import[1:]
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 40]))
    path = tmp_path_factory.mktemp("quantised") / "float.onnx"
    onnx.save(model, path)
    return path


def layers(prepared, kind):
    return sum(isinstance(step.problem, kind) for step in prepared.plan.steps)


def assert_runs_in_int8(source, count, x=X, share=0.03):
    """`share` is of the results' range. A step's difference grows from node to node."""
    pipeline = cs.from_onnx(source)
    prepared = cs.prepare(pipeline, tune="off")
    expected = by_onnxruntime(source, {"x": x})["y"].astype(float)
    assert np.abs(prepared(x) - expected).max() <= share * np.ptp(expected)
    assert (layers(prepared, QuantisedConvolve), layers(prepared, Convolve)) == (count, 0)
    weights = [node.op.weight for node in pipeline.nodes if hasattr(node.op, "weight")]
    assert {it.dtype.name for it in weights} == {"int8"}


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel", "extra"),
    [
        ("QDQ", "QInt8", "QInt8", False, {}),
        ("QDQ", "QUInt8", "QInt8", True, {"DedicatedQDQPair": True}),
        ("QDQ", "QUInt8", "QUInt8", True, {"UseQDQContribOps": True}),
        ("QDQ", "QInt8", "QInt8", True, {"ActivationSymmetric": True, "AddQDQPairToWeight": True}),
        ("QOperator", "QUInt8", "QUInt8", False, {}),
        ("QOperator", "QInt8", "QInt8", True, {}),
    ],
)
def test_static_files(float_file, tmp_path, form, activations, weights, per_channel, extra):
    quantization.quantize_static(
        float_file,
        path := tmp_path / "int8.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
        extra_options=extra,
    )
    assert_runs_in_int8(path, 4)


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_dynamic_files(float_file, tmp_path, weights):
    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(float_file, path, weight_type=quantization.QuantType[weights])
    assert_runs_in_int8(path, 4, share=0.01)


def test_weights_that_the_file_quantises_at_each_call():
    body = """
        i, scale, zero = DynamicQuantizeLinear(x) j, step, origin = DynamicQuantizeLinear(w)
        s = ConvInteger(i, j, zero, origin) f = Cast<to=1>(s) m = Mul(scale, step) y = Mul(f, m)
    """
    assert_runs_in_int8(parse("float[1,3,12,12] x", body, w=normal(4, 3, 3, 3)), 1, share=1e-6)


@pytest.mark.parametrize(
    "window", ["pads=[1,0,2,1], strides=[2,1]", 'auto_pad="SAME_LOWER", strides=[2,5]', "group=1"]
)
@pytest.mark.parametrize("x", [X + 1, np.zeros_like(X)], ids=["mixed", "zeros"])
def test_the_sums_of_a_dynamic_layer_are_exact(window, x):
    body = f"i, scale, zero = DynamicQuantizeLinear(x) y = ConvInteger<{window}>(i, q, zero)"
    assert_runs_in_int8(parse("float[1,3,12,12] x", body, **GRIDS), 1, x, share=0)


@pytest.mark.parametrize("zero", ["z", "zero"], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("shape", "layer", "weight"),
    [
        ((1, 250, 4, 4), "ConvInteger<pads=[1,1,1,1]>(i, q, {})", (3, 250, 3, 3)),
        ((1, 2, 1300), "ConvInteger<group=2>(i, q, {})", (4, 1, 1290)),
        ((2, 3, 2001), "MatMulInteger(i, q, {})", (2001, 5)),
        ((2, 2, 601), "MatMulInteger(i, t, {}, z)", (1,)),
    ],
)
def test_sums_past_the_whole_numbers_of_a_float_are_exact(shape, layer, weight, zero):
    body = f"""
        i, scale, zero = DynamicQuantizeLinear(x) t = Transpose<perm=[0,2,1]>(i)
        y = {layer.format(zero)}
    """.replace("[0,2,1]", str([0, *range(len(shape) - 1, 0, -1)]))
    numbers = np.random.default_rng(0)
    q = numbers.integers(200, 256, weight, np.uint8)
    x = numbers.integers(200, 253, shape).astype(np.float32)
    x.flat[:2] = -3, 252
    model = parse(f"float{list(shape)} x", body, q=q, z=np.uint8(5))
    expected, y = by_onnxruntime(model, {"x": x})["y"], cs.prepare(cs.from_onnx(model))(x)
    assert (expected != expected.astype(np.float32)).any()
    assert y.dtype == np.int32 and np.array_equal(y, expected)


@pytest.mark.parametrize(
    ("shape", "layer", "weight", "axis"),
    [
        ((1, 4, 5, 5), "ConvTranspose<strides=[2,2], group=2>", (4, 4, 2, 2), 1),
        ((1, 2, 4, 5, 5), "Conv<pads=[1,1,1,1,1,1]>", (4, 2, 3, 3, 3), 0),
        ((1, 2, 30), "Conv<dilations=[2]>", (4, 2, 5), 0),
    ],
)
def test_other_kinds_of_convolution(shape, layer, weight, axis):
    body = f"""
        i = QuantizeLinear(x, s, z) f = DequantizeLinear(i, s, z)
        w = DequantizeLinear<axis={axis}>(q, ws, wz) c = {layer}(f, w)
        o = QuantizeLinear(c, s, z) y = DequantizeLinear(o, s, z)
    """
    q = np.random.default_rng(0).integers(-128, 128, weight, np.int8)
    model = parse(f"float{list(shape)} x", body, **GRIDS | {"q": q})
    assert_runs_in_int8(model, 1, normal(*shape), share=0.02)


GRIDS = {
    "s": 0.02,
    "z": np.uint8(120),
    "t": 0.05,
    "q": np.random.default_rng(0).integers(-128, 128, (4, 3, 3, 3), np.int8),
    "ws": np.float32([0.002, 0.003, 0.001, 0.004]),
    "wz": np.zeros(4, np.int8),
    "b": normal(4),
}


FAKE_QUANTIZE = """
    <domain: "org.openvinotoolkit", opset_import: ["": 17]>
    FakeQuantize<levels>(x, low, high, first, last) => (y) {
        n = Constant<value_int: int = @levels>() count = Cast<to=1>(n)
        one = Constant<value_float=1.0>() steps = Sub(count, one)
        a = Max(x, low) b = Min(a, high) c = Sub(b, low) span = Sub(high, low)
        d = Div(c, span) e = Mul(d, steps) f = Round(e) g = Div(f, steps)
        reach = Sub(last, first) h = Mul(g, reach) y = Add(h, first)
    }
"""
# The layers that run in int8, those in floats, and the matrix products in int8. NNCF leaves the
# two layers of a gate unquantised, and for transformers gives a depthwise one many zero points.
EXPORTS = {
    "torch-fx-x86": (11, 0, 0),
    "torch-fx-qnnpack": (11, 0, 0),
    "torch-pt2e": (12, 0, 0),
    "nncf-onnx": (10, 2, 2),
    "nncf-onnx-transformer": (9, 3, 2),
    "nncf-torch": (10, 2, 2),
    "nncf-torch-stripped": (10, 2, 2),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_files_from_pytorch_and_nncf(name):
    """fixtures/export_quantised.py made them."""
    path = FIXTURES / "quantised" / f"{name}.onnx"
    model, prepared = onnx.load(path), cs.prepare(cs.from_onnx(path), tune="off")
    model.functions.append(onnx.parser.parse_function(FAKE_QUANTIZE))
    inputs = [normal(1, 3, 24, 24, seed=seed) for seed in range(3)]
    expected = np.array([by_onnxruntime(model, {"x": x})["y"] for x in inputs])
    error = np.abs([prepared(x).copy() for x in inputs] - expected).max()
    assert error <= 0.02 * np.ptp(expected) < np.ptp(expected, axis=0).max() / 5
    kinds = Counter(type(step.problem) for step in prepared.plan.steps)
    assert (kinds[QuantisedConvolve], kinds[Convolve], kinds[QuantisedMatMul]) == EXPORTS[name]


def test_a_product_of_two_tensors_stays_in_8_bits():
    body = """
        i = QuantizeLinear(x, s, z) j = Transpose<perm=[0,1,3,2]>(i)
        y = QLinearMatMul(i, s, z, j, s, z, t, z)
    """
    model = parse("float[1,3,12,12] x", body, **GRIDS)
    prepared = cs.prepare(cs.from_onnx(model), tune="off")
    assert np.array_equal(prepared(X), by_onnxruntime(model, {"x": X})["y"])
    (product,) = (it.problem for it in prepared.plan.steps if isinstance(it.problem, MatMul))
    assert all(it.quantisation for it in (*product.reads, product.writes))


def test_a_file_whose_input_and_output_are_integers():
    model = parse("uint8[1,3,12,12] x", "y = QLinearConv(x, s, z, q, ws, wz, t, z)", **GRIDS)
    x = np.random.default_rng(0).integers(100, 128, X.shape, np.uint8)
    assert_runs_in_int8(model, 1, x, share=0)


def test_integers_may_be_read_with_another_scale():
    model = parse("float[n] x", "i = QuantizeLinear(x, s, z) y = DequantizeLinear(i, t)", **GRIDS)
    y = cs.prepare(cs.from_onnx(model))(X.ravel())
    assert np.array_equal(y, by_onnxruntime(model, {"x": X.ravel()})["y"])
