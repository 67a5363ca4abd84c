"""Each import rule against ONNX Runtime, at fixed and at open shapes, and the graph it leaves."""

import numpy as np
import onnx
import pytest

import convserve as cs
from tests.support.onnx_models import assert_close, by_onnxruntime, by_reference, normal, parse

IMAGE, SIGNAL, LAST = (2, 4, 6, 7), (2, 4, 9), (2, 6, 7, 4)
INT8 = np.random.default_rng(0).integers(-128, 128, (5, 4, 3, 3), np.int8)
CONSTANTS = {
    "w": normal(5, 4, 3, 3),
    "w1": normal(4, 4, 3),
    "wt": normal(4, 3, 2, 3),
    "fc": normal(4, 5),
    "b": normal(5),
    "c5": normal(5, 1, 1),
    "c4": normal(4),
    "c6": normal(6),
    "v5": normal(5) ** 2 + 0.1,
    "v6": normal(6) ** 2 + 0.1,
    "v4": normal(4) ** 2 + 0.1,
    "q": INT8,
    "qu": INT8.view(np.uint8),
    "qfc": INT8[:, :, 0, 0].T,
    "z": np.array([3, -2, 0, 9, 1], np.int8),
    "zu": np.array([130, 120, 0, 255, 128], np.uint8),
    "half": normal(5, 4, 3, 3).astype(np.float16),
    "border": [0, 0, 1, 2, 0, 0, 2, 1],
    "f0": 0.0,
    "f3": 3.0,
    "f6": 6.0,
    "sixth": 1 / 6,
    **{f"i{n}": [n] for n in range(5)},
    **{f"s{n}": n for n in range(5)},
    "m1": [-1],
}


def case(shape, body, nodes=None, opset=18, **constants):
    """`nodes` are the ops that the pipeline should be left with."""
    return pytest.param(shape, body, nodes, opset, constants, id=" ".join(body.split())[:90])


NORM = "BatchNormalization"
FIRST, BACK = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
POOL = "<kernel_shape=[3,3], strides=[2,2]>"
RAMP = "t = Add(x, f3) r = Clip(t, f0, f6)"
CASES = [
    # Folding into a layer
    case(IMAGE, f"t = Conv(x, w) y = {NORM}(t, b, b, b, v5)", "conv"),
    case(IMAGE, "t = Conv(x, w, b) u = Div(t, c5) v = Sub(u, c5) y = Mul(f3, v)", "conv"),
    case(
        IMAGE, f"t = ConvTranspose<group=2>(x, wt) y = {NORM}(t, c6, c6, c6, v6)", "conv_transpose"
    ),
    case(SIGNAL, f"t = Conv(x, w1) y = {NORM}(t, c4, c4, c4, v4)", "reshape conv reshape"),
    case(IMAGE, f"y = {NORM}(x, c4, c4, c4, v4)", "multiply add"),
    case(IMAGE, "t = Conv(x, w) y = Sub(c5, t)", "conv subtract"),
    case(IMAGE, "t = Conv(x, w) y = Add(t, b)", "conv add"),
    # A result with another reader is left alone, however it is reached
    case(IMAGE, "t = Conv(x, w) u = Mul(t, c5) y = Sub(u, t)", "conv multiply subtract"),
    case(IMAGE, "t = Conv(x, w) i = Identity(t) u = Mul(i, c5) y = Sub(u, t)"),
    case(IMAGE, "t = Conv(x, w) i = Identity(t) u = Mul(i, c5) y = Sub(u, i)"),
    case(
        IMAGE,
        """t = Conv(x, w) s = Shape(t) f = Flatten(t) a = Reshape(f, s) u = Mul(a, c5)
        g = Flatten(u) y = Sub(g, f)""",
    ),
    # Explicit padding
    *(
        case(IMAGE, f'p = Pad<mode="{mode}">(x, border) y = Conv(p, w)', "conv", 19)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    *(
        case(IMAGE, f'y = Pad<mode="{mode}">(x, border)', opset=19)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    case(IMAGE, "p = Pad(x, border) y = Conv<pads=[1,0,0,2]>(p, w)", "conv"),
    case(IMAGE, 'p = Pad<mode="reflect">(x, border) y = Conv<pads=[1,1,1,1]>(p, w)'),
    case(IMAGE, 'p = Pad(x, border) y = Conv<auto_pad="SAME_LOWER">(p, w)', "pad conv"),
    case(IMAGE, "p = Pad(x, border, f3) y = Conv(p, w)", "pad conv"),
    case(IMAGE, "p = Pad(x, border) t = Transpose<perm=[0,1,3,2]>(p) y = Conv(t, w)"),
    case(IMAGE, f"p = Pad(x, border) y = AveragePool{POOL}(p)", "average"),
    case(IMAGE, f"p = Pad(x, border) y = MaxPool{POOL}(p)", "pad max"),
    case(IMAGE, f"r = Relu(x) p = Pad(r, border) y = MaxPool{POOL}(p)", "relu max"),
    case(IMAGE, "p = Pad(x, k) y = Conv(p, w)", "slice slice conv", k=[0, 0, -1, 2, 0, 0, 1, -2]),
    case(IMAGE, "y = Pad(x, k, f3, a)", "pad", k=[1, 2, 0, 1], a=[-1, 1]),
    # Activations
    case(IMAGE, "s = Sigmoid(x) y = Mul(s, x)", "silu"),
    case(IMAGE, "s = HardSigmoid<alpha=0.166667>(x) y = Mul(x, s)", "hard_swish"),
    case(IMAGE, "s = HardSigmoid(x) y = Mul(x, s)", "hard_sigmoid multiply"),
    case(IMAGE, f"{RAMP} m = Mul(x, r) y = Div(m, f6)", "hard_swish"),
    case(IMAGE, f"{RAMP} m = Mul(r, sixth) y = Mul(m, x)", "hard_swish"),
    case(IMAGE, f"{RAMP} y = Div(r, f6)", "hard_sigmoid"),
    case((2, 3, 3, 3), "s = Sigmoid(x) t = Transpose<perm=[0,1,3,2]>(s) y = Mul(x, t)"),
    case(IMAGE, "t = Max(f0, x) y = Min(t, sixth)", "relu clip"),
    case(IMAGE, "y = Pow(x, s2)", "multiply"),
    case(IMAGE, "y = Clip(x, f3, f0)", "clip"),
    case(IMAGE, "y = PRelu(x, sixth)", "leaky_relu"),
    case(LAST, "y = PRelu(x, c4)", "prelu"),
    case(IMAGE, "t = Neg(x) y = Sum(x, t, x, f3)"),
    case(IMAGE, "y = Softmax<axis=2>(x)", "reshape softmax reshape", 11),
    case(IMAGE, "y = Softmax<axis=2>(x)", "softmax", 13),
    # Weights
    case(IMAGE, "f = Cast<to=1>(half) i = Identity(f) y = Conv(x, i)", "conv"),
    case(IMAGE, "f = DequantizeLinear<axis=0>(q, v5, z) y = Conv(x, f)", "conv"),
    case(IMAGE, "f = DequantizeLinear<axis=0>(qu, v5, zu) y = Conv(x, f)", "conv"),
    case(IMAGE, "f = DequantizeLinear<axis=1>(q, v4) y = Conv(x, f)", "conv"),
    case(IMAGE, "f = DequantizeLinear(qu, sixth) t = Conv(x, f) y = Mul(t, c5)", "conv"),
    case(
        IMAGE,
        """i = QuantizeLinear<axis=0>(w, v5, z) f = DequantizeLinear<axis=0>(i, v5, z)
        y = Conv(x, f)""",
        "conv",
    ),
    case((3, 4), "f = DequantizeLinear<axis=1>(qfc, v5, z) y = MatMul(x, f)"),
    # Channels last
    case(
        LAST,
        f"t = {FIRST}(x) c = Conv(t, w) u = {BACK}(c) a = Add(u, b) y = Relu(a)",
        "transpose conv relu transpose",
    ),
    case(
        IMAGE,
        f"t = {BACK}(x) m = MatMul(t, fc) a = Add(m, b) r = Relu(a) y = {FIRST}(r)",
        "conv relu",
    ),
    case(
        IMAGE,
        f"t = {BACK}(x) p = Pad(t, k) c = Concat<axis=3>(p, p) s = Softmax(c) y = {FIRST}(s)",
        "pad concat softmax",
        k=[0, 1, 2, 0, 0, 0, 1, 0],
    ),
    case(LAST, 'y = Resize<mode="linear">(x, "", k)', k=[1, 2, 1.5, 1.0]),
    case(IMAGE, f"t = {BACK}(x) y = ReduceMean<keepdims=0>(t, k)", "average reshape", k=[1, 2]),
    # Fully connected and 1-D
    case(
        IMAGE,
        """p = GlobalAveragePool(x) f = Flatten(p) g = Gemm<alpha=2.0, beta=0.5>(f, fc, b)
        y = Relu(g)""",
        "average conv relu reshape",
    ),
    case(IMAGE, "p = GlobalMaxPool(x) s = Squeeze(p, k) y = MatMul(s, fc)", k=[2, 3]),
    case((4, 3), "y = Gemm<transA=1>(x, fc, k)", k=normal(3, 1)),
    case((2, 3, 4), "y = MatMul(x, fc)"),
    case((4,), "y = MatMul(x, fc)"),
    case(
        SIGNAL,
        """c = Conv<pads=[2,0], dilations=[2]>(x, w1) r = Relu(c) a = Concat<axis=2>(r, x)
        p = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(a) y = ConvTranspose(p, w1)""",
        "reshape conv relu concat max conv_transpose reshape",
    ),
    case(SIGNAL, 'y = Resize<mode="linear">(x, "", k)', k=[1, 1, 2.5]),
    case(SIGNAL, "y = GlobalAveragePool(x)"),
    case(IMAGE, "m = ReduceMean(x, i1) n = ReduceMax(x, i1) y = Concat<axis=1>(m, n)"),
    case(IMAGE, "y = ReduceMean<keepdims=0>(x)"),
    # Slices and shapes
    case(IMAGE, "y = Gather<axis=1>(x, k)", k=[2, -1, 0]),
    case(IMAGE, "y = Gather<axis=-1>(x, s3)"),
    case(IMAGE, "y = Slice(x, m1, k, i3, m1)", k=[-(2**63)]),
    case(IMAGE, "a, c = Split<axis=3, num_outputs=2>(x) y = Concat<axis=3>(c, a)"),
    case(
        IMAGE,
        """s = SplitToSequence<axis=1>(x, k) a = SequenceAt(s, s1) c = SequenceAt(s, s0)
        y = Sub(a, c)""",
        "slice slice subtract",
        k=[1, 3],
    ),
    case(IMAGE, "t = Conv(x, w) s = SplitToSequence<axis=1>(t, s2) y = SequenceAt(s, s2)"),
    case(IMAGE, "u = Unsqueeze(x, k) y = Transpose(u)", k=[-1, 1]),
    case((2, 1, 3), "y = Expand(x, k)", k=[2, 1, 4, 1]),
    case(
        IMAGE,
        """s = Shape<start=2>(x) f = Cast<to=1>(s) m = Mul(f, k) r = Floor(m) i = Cast<to=7>(r)
        n = Shape<end=2>(x) z2 = Concat<axis=0>(n, i) y = Resize(x, "", "", z2)""",
        "resize",
        k=[1.5, 0.75],
    ),
    case(
        IMAGE,
        """s = Shape<start=3>(x) d = Sub(i0, s) h = Div(d, i2) r = Mod(s, i4) e = Neg(r)
        y = Slice(x, h, k, i3)""",
        "slice",
        k=[99],
    ),
    case(
        IMAGE,
        """s = Shape(x) e = Equal(s, m1) t = Where(e, i1, s) p = GlobalAveragePool(x)
        y = Expand(p, t)""",
    ),
    case(
        IMAGE,
        """s = Shape<start=1>(x) n = ReduceProd(s) r = Mod(n, i3) t = Concat<axis=0>(m1, n)
        f = Reshape(x, t) y = Slice(f, r, n, i1)""",
    ),
    case(
        IMAGE,
        """s = Shape(x) n = Gather(s, s3) r = Range(s1, n, s2) f = CastLike(r, x)
        e = Unsqueeze(f, k) u = Unsqueeze(x, m1) y = Add(u, e)""",
        k=[0],
    ),
    # Before opset 11
    case(
        IMAGE, "t = Clip<min=0.0, max=6.0>(x) y = Slice<starts=[1], ends=[3], axes=[1]>(t)", None, 9
    ),
    case(IMAGE, "p = Pad<pads=[0,0,1,1,0,0,0,1], value=2.0>(x) y = Dropout(p)", "pad", 9),
    case(IMAGE, 'y = Upsample<mode="linear">(x, k)', "resize", 9, k=[1, 1, 2.0, 3.0]),
    case(IMAGE, "y = Resize(x, k)", "resize", 10, k=[1, 1, 2.0, 3.0]),
    case(IMAGE, "y = Resize(x, k)", "resize", 10, k=[1, 1, 0.7, 0.6]),
    case(IMAGE, "y = Resize(x, k)", "resize", 10, k=[1, 1, 1, 0.75]),
    case(IMAGE, "y = Resize(x, k)", "resize resize", 10, k=[1, 1, 1.7, 0.6]),
    case(LAST, "y = Resize(x, k)", None, 10, k=[1, 0.8, 2.5, 1]),
    case(SIGNAL, "y = Resize(x, k)", None, 10, k=[1, 1, 0.7]),
    case(IMAGE, 'y = Resize<mode="linear">(x, k)', "resize", 10, k=[1, 1, 1.7, 0.6]),
    # A file's weights are in ONNX's order, whatever their shape
    case((1, 3, 4, 17), "y = Conv(x, wide)", "conv", wide=normal(3, 3, 3, 16)),
    # An empty auto_pad is NOTSET
    case(IMAGE, 'y = Conv<auto_pad="", pads=[1,0,2,1]>(x, w)', "conv"),
    case(IMAGE, 'y = ConvTranspose<auto_pad="">(x, wt)', "conv_transpose"),
    case(IMAGE, 'y = MaxPool<auto_pad="", kernel_shape=[3,3], pads=[1,0,2,1]>(x)', "max"),
]


def model_of(shape, body, opset=18, **constants):
    model = parse(f"float[{','.join(map(str, shape))}] x", body, opset=opset, **constants)
    used = {name for node in model.graph.node for name in node.input}
    extra = parse("", "", **{name: CONSTANTS[name] for name in used & CONSTANTS.keys()})
    model.graph.initializer.extend(extra.graph.initializer)
    return model


@pytest.mark.parametrize("lengths", ["fixed", "open"])
@pytest.mark.parametrize(("shape", "body", "nodes", "opset", "constants"), CASES)
def test_rule(shape, body, nodes, opset, constants, lengths):
    declared = shape if lengths == "fixed" else "nchw"[: len(shape)]
    model, x = model_of(declared, body, opset, **constants), 3 * normal(*shape)
    pipeline = cs.from_onnx(model)
    assert_close(by_reference(pipeline, x)["y"], by_onnxruntime(model, {"x": x})["y"], 1e-5)
    left = [getattr(node.op, "kind", node.op.tag) for node in pipeline.nodes]
    assert nodes in (None, " ".join(kind for kind in left if kind != "constant"))


@pytest.mark.parametrize("weights", ["q, v5, z", "qu, v5, zu", "q, sixth"])
def test_eight_bit_weights_stay_int8_through_batch_normalisation(weights):
    body = f"f = DequantizeLinear<axis=0>({weights}) i = Identity(f) t = Conv(x, i)"
    model = model_of(IMAGE, f"{body} y = {NORM}(t, b, b, b, v5)")
    assert cs.from_onnx(model).layer.weight.dtype == np.int8


def test_a_half_precision_model_takes_halves():
    model = parse("float16[1,4,6,7] x", "y = Conv(x, w)", w=CONSTANTS["half"])
    x = normal(1, 4, 6, 7).astype(np.float16)
    expected = by_onnxruntime(model, {"x": x})["y"]
    assert_close(by_reference(cs.from_onnx(model), x)["y"], expected, 2e-3)


def test_bfloat16_weights_are_widened_exactly():
    model = model_of(IMAGE, "f = Cast<to=1>(brain) y = Conv(x, f)")
    bits = (CONSTANTS["w"].view(np.uint32) >> 16).astype(np.uint16)
    kind = onnx.TensorProto.BFLOAT16
    model.graph.initializer.add(
        name="brain", data_type=kind, dims=bits.shape, raw_data=bits.tobytes()
    )
    widened = (bits.astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(cs.from_onnx(model).layer.weight, widened)


def test_bytes_may_be_moved_and_cast():
    body = f"t = {FIRST}(x) f = Cast<to=1>(t) y = Div(f, k)"
    model = parse("uint8[1,2,2,3] x", body, k=255.0)
    x = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3)
    assert_close(by_reference(cs.from_onnx(model), x)["y"], by_onnxruntime(model, {"x": x})["y"])


def test_an_image_stage_before_channels_last_needs_no_transposition():
    model = model_of("nhwc", f"t = {FIRST}(x) y = Conv(t, k)", k=normal(2, 3, 3, 3))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 6
    pipeline = cs.from_onnx(model, image=cs.ops.Image("bgr", (6, 7), scale=0.5))
    assert [node.op.tag for node in pipeline.nodes] == ["image", "conv"]
    frame = np.random.default_rng(0).integers(0, 256, (1, 6, 7, 3), np.uint8)
    expected = by_onnxruntime(model, {"x": frame[..., ::-1] * np.float32(0.5)})["y"]
    assert_close(by_reference(pipeline, frame)["y"], expected)


def test_several_inputs_and_outputs_keep_their_names():
    model = parse(
        "float[2,3] a, float[3] b", "sum = Add(a, b) y = Relu(sum) z = Identity(a)", "y sum z"
    )
    inputs = {"a": normal(2, 3), "b": normal(3)}
    actual, expected = by_reference(cs.from_onnx(model), inputs), by_onnxruntime(model, inputs)
    assert list(actual) == ["y", "sum", "z"]
    for name in actual:
        assert_close(actual[name], expected[name])


def test_local_functions_are_inlined():
    model = parse("float[3] x", "y = custom.Twice(x)")
    text = '<domain: "custom", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }'
    model.functions.append(onnx.parser.parse_function(text))
    assert by_reference(cs.from_onnx(model), np.float32([1, 2, 3]))["y"].tolist() == [2, 4, 6]


def test_a_range_longer_than_its_table_fails_the_call():
    body = "s = Shape(x) n = Squeeze(s) f = Cast<to=1>(n) y = Range(f0, f, f3)"
    pipeline = cs.from_onnx(model_of("n", body))
    assert by_reference(pipeline, np.zeros(3 * 16384))["y"][-1] == 3 * 16383
    with pytest.raises(cs.Error, match="16385"):
        by_reference(pipeline, np.zeros(3 * 16384 + 1))


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_that_outgrows_its_tensor_fails_the_call(mode):
    pipeline = cs.from_onnx(model_of("n", f'y = Pad<mode="{mode}">(x, k)', 19, k=[3, 0]))
    with pytest.raises(cs.Error, match=r"shape is \[5\]"):
        by_reference(pipeline, np.zeros(2))
