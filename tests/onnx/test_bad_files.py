"""What a model that cannot be imported is told."""

import shutil
import sys
import zipfile

import numpy as np
import onnx
import pytest

import convserve as cs
from convserve.model.onnx import reading
from tests.support.onnx_models import FIXTURES, by_reference, normal, parse

X = "float[n,3,8,8] x"
EXTERNAL = FIXTURES / "mobilenet_v2-dynamo-static.onnx"


def refusal(model, code="INVALID_ARGUMENT", **options):
    with pytest.raises(cs.Error) as caught:
        cs.from_onnx(model, **options)
    assert caught.value.code.name == code
    return str(caught.value)


def mixed_model():
    body = """
        [stem] c = Conv(x, w)
        [acos1] e = Acos(c)
        r = Relu(e)
        [acos2] f = Acos(r)
        [smooth] g = Resize<mode="area">(f, "", k)
        s = Shape(g) n = Gather(s, zero) q = Asin(k) t = Equal(n, n)
        [root] h = Asin(g)
        [own] o = custom.Relu(h)
        y = Where(t, o, o)"""
    return parse(X, body, w=normal(4, 3, 1, 1), k=[1, 1, 2.0, 2.0], zero=0)


def test_one_message_lists_every_unsupported_operator():
    assert refusal(mixed_model(), "UNIMPLEMENTED") == (
        "the model has operators that cannot be imported: Acos (nodes 'acos1', 'acos2'); "
        "Resize with mode 'area' (node 'smooth'); Asin (node 'root'); custom.Relu (node 'own'). "
        "To stop before them, set outputs to ['c']."
    )


@pytest.mark.parametrize("body", ["y = Acos(x)", "r = Relu(x) t = Acos(r) y = Conv(t, w)"])
def test_no_outputs_are_suggested_that_would_leave_the_network_out(body):
    assert "To stop" not in refusal(parse(X, body, w=normal(4, 3, 1, 1)), "UNIMPLEMENTED")


@pytest.mark.parametrize("outputs", ["c", ["c"], ("stem",)])
def test_outputs_cut_the_graph_at_a_tensor_or_a_node(outputs):
    pipeline = cs.from_onnx(mixed_model(), outputs)
    assert [node.name for node in pipeline.nodes] == ["stem"]
    assert list(pipeline.outputs) == ([outputs] if isinstance(outputs, str) else list(outputs))


def test_cutting_drops_inputs_that_are_no_longer_read():
    model = parse(f"{X}, int64[2] k", "r = Relu(x) y = Reshape(r, k)")
    assert "Reshape with computed shape (node 'y')" in refusal(model, "UNIMPLEMENTED")
    assert [item.name for item in cs.from_onnx(model, "r").inputs] == ["x"]


def test_a_misspelt_output_gets_a_suggestion():
    assert "such as ['logits']" in refusal(parse(X, "logits = Relu(x)", "logits"), outputs="logit")


def test_a_long_list_of_nodes_is_cut_short():
    body = " ".join(f"t{i + 1} = Acos(t{i})" for i in range(3000))
    message = refusal(parse("float[1] t0", body, "t3000"), "UNIMPLEMENTED")
    assert "'t8' and 2992 more" in message and len(message) < 300


@pytest.mark.parametrize(
    ("inputs", "body", "words"),
    [
        ("float[1,3,4,4,4] x", "y = ConvTranspose(x, w)", "ConvTranspose in 3 dimensions"),
        (f"{X}, float[4,3,1,1] v", "y = Conv(x, v)", "Conv with computed weights"),
        ("int64[2,2] x", "y = MatMul(x, x)", "MatMul of integers"),
        (X, "t, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)", "more than one result"),
        (X, "i = Cast<to=8>(x) y = Cast<to=1>(i)", "Cast to object"),
        ("uint8[4] x", "t = Add(x, x) y = Cast<to=1>(t)", "Add of uint8"),
        (X, "r = RandomUniform<shape=[1]>() y = Add(x, r)", "RandomUniform (node 'r')"),
        ("float[] x", "y = Relu(x)", "input 'x' is not a tensor with a declared number of axes"),
    ],
)
def test_an_unsupported_use_is_named(inputs, body, words):
    model = parse(inputs, body, w=normal(4, 3, 1, 1, 1), s=0.1)
    assert words in refusal(model, "UNIMPLEMENTED")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[stem] y = Conv(x, w)", "node 'stem' (Conv): input has 3 channels"),
        ("y = Add(x, v)", "shapes [any, 3, 8, 8] and [1, 1, 1, 5] do not broadcast"),
        ("y = Concat<axis=0>(x, w)", "differ on an axis other than 0"),
        ("f = Flatten(x) y = Gemm(f, m)", "its input is [any, 192]; the weights take 5 columns"),
        ("y = BatchNormalization(x, v, v, v, v)", "one value for each channel"),
        ("y = MaxPool<kernel_shape=[9,9]>(x)", "expected at least the kernel's 9x9"),
        ("y = Softmax<axis=4>(x)", "axis is 4; expected an axis of shape [any, 3, 8, 8]"),
        ("y = Conv(x, nan)", "weight[0, 0, 0, 0] is nan"),
        ("y = Conv(x)", "input size 1 not in range"),
        ("y = Relu<slope=2>(x)", "Unrecognized attribute: slope"),
        ("y = Relu(nothing)", "an input of node 'y' is 'nothing'"),
        ("y = Relu(x) y = Sigmoid(x)", "defines tensor 'y' twice"),
        ("a = Add(x, y) b = Relu(a) y = Relu(b)", "form a cycle"),
    ],
)
def test_a_fault_names_its_node(body, words):
    weights = {"w": normal(4, 5, 1, 1), "v": normal(5), "m": normal(5, 2)}
    assert words in refusal(parse(X, body, nan=np.full((1, 3, 1, 1), np.nan), **weights))


@pytest.mark.parametrize(
    "body",
    [
        "c = ConstantOfShape(huge)",
        "c = Expand(one, huge)",
        "c = Tile(one, huge)",
        "c = Range(zero, far, step)",
        "a = Expand(one, tall) b = Transpose(a) c = Add(a, b)",
    ],
)
def test_a_small_file_cannot_ask_for_a_huge_constant(body):
    constants = {"huge": [10**5] * 2, "tall": [10**5, 1], "zero": 0.0, "far": 1e12, "step": 1.0}
    model = parse("float[1] x", f"{body} y = Add(x, c)", one=[[1.0]], **constants)
    assert "makes a constant of shape" in refusal(model, "RESOURCE_EXHAUSTED")


def test_nodes_may_come_in_any_order_and_have_any_name():
    model = parse("float[2] x", "y = Relu(b) b = Sigmoid(a) a = Neg(x)")
    for node, name in zip(model.graph.node, ("x", "\x1b[2J" * 200, "x"), strict=True):
        node.name = name
    assert by_reference(cs.from_onnx(model), np.zeros(2))["y"].tolist() == [0.5, 0.5]


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    content = (FIXTURES / "signal-torchscript-static.onnx").read_bytes()
    ends = [*range(40), *range(40, len(content), 499), *range(len(content) - 12, len(content))]
    for end in ends:
        (tmp_path / "cut.onnx").write_bytes(content[:end])
        assert "is truncated, damaged or not ONNX" in refusal(tmp_path / "cut.onnx")


def test_other_files_are_named_for_what_they_are(tmp_path):
    path = tmp_path / "model.onnx"
    assert "No such file" in refusal(path)
    assert "Is a directory" in refusal(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 46827520\n")
    assert "git lfs pull" in refusal(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", b"")
    assert "PyTorch checkpoint" in refusal(path)
    assert "a path or an onnx.ModelProto" in refusal(b"\x08\x07")


def test_external_data_must_lie_whole_beside_the_model(tmp_path):
    path = shutil.copy(EXTERNAL, tmp_path)
    data = f"{EXTERNAL.name}.data"
    assert f"from '{data}', which must lie whole beside the model" in refusal(path)
    (tmp_path / data).write_bytes((FIXTURES / data).read_bytes()[:5000])
    assert data in refusal(path)


def test_external_data_outside_the_models_folder_is_not_read(tmp_path):
    model = parse("float[1] x", "y = Add(x, k)")
    tensor = model.graph.initializer.add(name="k", data_type=1, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="../private")
    (tmp_path / "private").write_bytes(bytes(4))
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    assert "cannot read tensor 'k'" in refusal(tmp_path / "inner" / "model.onnx")


def test_constant_nodes_may_be_external_too(tmp_path, monkeypatch):
    model = parse("float[2] x", "k = Constant<value_float=0.0>() y = Add(x, k)")
    tensor = onnx.numpy_helper.from_array(np.float32([1, 2]))
    model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor))
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "model.onnx", **options)
    monkeypatch.chdir(tmp_path)
    assert by_reference(cs.from_onnx("model.onnx"), np.zeros(2))["y"].tolist() == [1, 2]


def test_an_ancient_opset_is_refused():
    assert "opset is 6" in refusal(parse(X, "y = Relu(x)", opset=6), "UNIMPLEMENTED")


def test_an_image_stage_must_fit_the_input():
    model = parse(X, "y = Relu(x)")
    assert refusal(model, image=cs.ops.Image("rgb", 9)) == (
        "the image stage gives [any, 3, 9, 9], but input 'x' takes [any, 3, 8, 8]."
    )
    assert "by name: ['x']" in refusal(model, image={"frame": cs.ops.Image("rgb", 8)})


def test_without_the_onnx_package_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in refusal(EXTERNAL, "FAILED_PRECONDITION")


def test_an_opset_that_nothing_here_knows_is_refused():
    opset = max(reading.NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1
    assert f"opset is {opset}" in refusal(parse(X, "y = Relu(x)", opset=opset), "UNIMPLEMENTED")


def test_a_newer_opset_is_taken_only_for_the_operators_that_it_left_alone(monkeypatch):
    monkeypatch.setattr(reading, "NEWEST_OPSET", 12)
    assert len(cs.from_onnx(parse(X, "y = LeakyRelu(x)", opset=15)).nodes) == 1
    message = refusal(parse(X, "t = LeakyRelu(x) y = Softmax(t)", opset=15), "UNIMPLEMENTED")
    assert "Softmax as opset 13 redefined it (node 'y')" in message and "LeakyRelu" not in message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("z = Cast<to=22>(zero) q = QuantizeLinear(c, one, z)", "anything but integers of 8"),
        ("z = Cast<to=17>(zero) q = Cast<to=17>(c)", "Cast to float8_e4m3fn"),
    ],
    ids=["int4", "float8"],
)
def test_constants_are_not_narrowed_to_types_whose_limits_would_be_missed(body, words):
    body += " d = DequantizeLinear(q, one, z) y = Add(x, d)"
    model = parse(X, body, opset=21, c=[500.0], one=1.0, zero=0)
    assert words in refusal(model, "UNIMPLEMENTED")
