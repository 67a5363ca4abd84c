"""Files as ONNX Runtime's quantiser writes them, and as other tools spell the same."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import convserve as cs
from convserve.ir.problems import Convolve
from convserve.ir.problems.quantised import QuantisedConvolve
from tests.support.onnx_models import by_onnxruntime, normal, parse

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


@pytest.mark.parametrize(
    "window", ["pads=[1,0,2,1], strides=[2,1]", 'auto_pad="SAME_LOWER", strides=[2,5]', "group=1"]
)
@pytest.mark.parametrize("x", [X + 1, np.zeros_like(X)], ids=["mixed", "zeros"])
def test_the_sums_of_a_dynamic_layer_are_exact(window, x):
    body = f"i, scale, zero = DynamicQuantizeLinear(x) y = ConvInteger<{window}>(i, q, zero)"
    assert_runs_in_int8(parse("float[1,3,12,12] x", body, **GRIDS), 1, x, share=0)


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


def test_a_file_with_casts_and_a_computed_bias_as_pytorch_writes_it():
    body = """
        i = QuantizeLinear(x, s, z) j = Cast<to=2>(i) f = DequantizeLinear(j, s, z)
        k = Cast<to=3>(q) w = DequantizeLinear<axis=0>(k, ws, wz)
        bs = Mul(ws, s) bd = Div(b, bs) bi = Cast<to=6>(bd) n = Shape(bs)
        bz = ConstantOfShape<value=int32[1]{0}>(n) bf = DequantizeLinear<axis=0>(bi, bs, bz)
        c = Conv(f, w, bf) r = Relu(c) o = QuantizeLinear(r, t) u = Cast<to=2>(o)
        y = DequantizeLinear(u, t)
    """
    assert_runs_in_int8(parse("float[1,3,12,12] x", body, **GRIDS), 1, share=0.02)


def test_a_file_whose_input_and_output_are_integers():
    model = parse("uint8[1,3,12,12] x", "y = QLinearConv(x, s, z, q, ws, wz, t, z)", **GRIDS)
    x = np.random.default_rng(0).integers(100, 128, X.shape, np.uint8)
    assert_runs_in_int8(model, 1, x, share=0)


def test_integers_may_be_read_with_another_scale():
    model = parse("float[n] x", "i = QuantizeLinear(x, s, z) y = DequantizeLinear(i, t)", **GRIDS)
    y = cs.prepare(cs.from_onnx(model))(X.ravel())
    assert np.array_equal(y, by_onnxruntime(model, {"x": X.ravel()})["y"])
