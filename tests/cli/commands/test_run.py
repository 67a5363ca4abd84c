"""`convserve run`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import convserve as cs
from tests.cli.samples import CLASSIFIER, PIXELS
from tests.support.onnx_models import normal, parse


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_picture_goes_through_a_kernel_and_comes_back(convserve, layout):
    Image.fromarray(PIXELS).save("in.png")
    np.save("shift.npy", np.array([[0, 0, 0], [0, 0, 2], [0, 0, 0]]))
    convserve("register shift shift.npy --groups 3 --padding same --padding-mode circular")
    convserve("run shift in.png -o out.PNG --no-stretch --layout", layout)
    moved = np.roll(PIXELS, -1, axis=1)
    np.testing.assert_array_equal(Image.open("out.PNG"), np.minimum(2 * moved.astype(int), 255))
    convserve("run shift in.png -o out.png --stretch --layout", layout)
    np.testing.assert_array_equal(Image.open("out.png"), moved)


def test_channels_that_are_not_colours_become_a_sheet(convserve):
    Image.fromarray(PIXELS).save("in.png")
    np.save("bank.npy", normal(6, 1, 1, 1))
    convserve("register bank bank.npy")
    convserve("run bank in.png -o out.png")
    assert Image.open("out.png").size == (3 * 72 + 8, 2 * 72 + 8)


@pytest.mark.parametrize("format", ["rgb", "bgra", "nv12", "nv21", "i420", "yuyv", "uyvy", "jpeg"])
def test_a_picture_is_sent_in_the_stages_format(convserve, format):
    blocks = PIXELS[:4, :4].repeat(2, 0).repeat(2, 1)
    Image.fromarray(blocks).save("in.png")
    np.save("one.npy", np.ones((1, 1)))
    convserve("register same one.npy --groups 3 --size 4x6 --mean 10 --scale 2 --image", format)
    convserve("run same in.png -o y.npy --crop 2,4,6,4")
    actual = np.load("y.npy")[0].transpose(1, 2, 0) / 2 + 10
    np.testing.assert_allclose(
        actual, blocks[4:, 2:], atol=1e-3 if format in ("rgb", "bgra") else 3.5
    )


FIRST, BACK = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


@pytest.mark.parametrize("size", [(5, 7), (7, 3), (7, 1), (3, 3), (1, 5)], ids=str)
@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("1,3,h,w", "y = Conv(x, same)"),
        ("1,3,h,w", f"t = Conv(x, same) u = {BACK}(t) y = Relu(u)"),
        ("1,h,w,3", "y = Relu(x)"),
        ("1,h,w,3", f"t = {FIRST}(x) y = Conv(t, same)"),
        ("n,h,w,c", f"s = Mul(x, one) t = {FIRST}(s) u = Conv(t, same) y = {BACK}(u)"),
    ],
)
def test_the_graph_says_where_channels_are_at_any_size(convserve, declared, body, size):
    same = np.eye(3).reshape(3, 3, 1, 1)
    onnx.save(parse(f"float[{declared}] x", body, same=same, one=1.0), "m.onnx")
    pixels = PIXELS[: size[0], : size[1]]
    Image.fromarray(pixels).save("in.png")
    convserve("register m m.onnx")
    for layout in ("nchw", "nhwc"):
        convserve("run m in.png -o out.png --layout", layout)
        np.testing.assert_array_equal(Image.open("out.png"), pixels)


def test_a_narrow_result_with_many_channels_is_a_sheet_too(convserve):
    Image.fromarray(PIXELS[:8, :3, 0]).save("in.png")
    np.save("bank.npy", np.ones((9, 1, 1, 1)))
    convserve("register bank bank.npy")
    convserve("run bank in.png -o out.png")
    assert Image.open("out.png").size == (3 * 11 + 8, 3 * 16 + 8)


def test_a_stage_takes_its_size_from_a_model_with_channels_last(convserve, client):
    body = f"t = {FIRST}(x) y = Conv(t, w)"
    onnx.save(parse("float[1,3,5,3] x", body, w=normal(2, 3, 1, 1)), "m.onnx")
    convserve("register m m.onnx --image rgb")
    assert client.run("m", PIXELS).shape == (1, 2, 3, 5)


def test_no_input_is_overwritten_under_any_name(convserve):
    np.save("w.npy", [[0.5]])
    np.save("x.npy", np.ones((1, 1, 2, 2)))
    Image.fromarray(PIXELS).save("in.png")
    Path("soft.png").symlink_to("in.png")
    Path("hard.png").hardlink_to("in.png")
    before = {name: Path(name).read_bytes() for name in ("in.png", "x.npy")}
    convserve("register half w.npy")
    for words in (
        "run half in.png -o in.png",
        f"run half input=in.png -o {Path.cwd()}/in.png",
        "run half in.png -o soft.png",
        "run half hard.png -o in.png",
        "run half x.npy -o x.npy",
        "bench half in.png --plot in.png",
        "demo in.png -o hard.png",
    ):
        assert "a file other than the input" in convserve.error(words)
    assert {name: Path(name).read_bytes() for name in before} == before


def test_several_inputs_and_outputs_go_by_name(convserve):
    onnx.save(parse("float[2] a, float[2] b", "file = Sub(a, b) y = Div(a, b)", "file y"), "m.onnx")
    a, b = np.float32([3, 4]), np.float32([1, 0])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("both.npz", b=b, a=a)
    convserve("register m m.onnx")
    for files in ("a.npy b.npy", "b=b.npy a=a.npy", "both.npz"):
        convserve(f"run m {files} -o out.npz")
        results = {name: array.tolist() for name, array in np.load("out.npz").items()}
        assert results == {"file": [2, 4], "y": [3, np.inf]}
    assert "one for each of ['a', 'b']" in convserve.error("run m b=b.npy b=a.npy")
    assert "has 2 outputs" in convserve.error("run m both.npz -o out.npy")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o out.txt", "--out is 'out.txt'"),
        ("-o missing/out.npy", "cannot write 'missing/out.npy': No such file"),
        ("-o out.png", "a picture needs 4 axes"),
        ("--labels three.txt", "has 3 lines; expected one for each of 20 classes"),
        ("--crop 1,2,x", "--crop is '1,2,x'"),
        ("--stretch -o out.npy", "are for a picture"),
        ("--device gpu", "device is 'gpu'"),
        ("--layout nhwc", 'pass layout="nchw"'),
    ],
)
def test_a_bad_run_is_explained(convserve, flags, words):
    np.save("x.npy", normal(1, 3, 64, 64))
    Path("three.txt").write_text("a\nb\nc\n")
    convserve("register net", CLASSIFIER)
    assert words in convserve.error(f"run net x.npy {flags}")


def test_a_picture_of_another_size_is_told_about_the_image_stage(convserve):
    Image.new("RGB", (30, 20)).save("small.png")
    convserve("register net", CLASSIFIER)
    assert convserve.error("run net small.png") == (
        "INVALID_ARGUMENT: 'small.png' is 30 wide and 20 high, but input 'input' takes "
        "[1, 3, 64, 64]. Register the model with --image or --imagenet to have pictures resized."
    )


def test_whole_numbers_and_bools_go_in_and_out(convserve, client):
    inputs = [cs.Input("n", (1, 1, 1, 2), "int64"), cs.Input("flag", (1, 1, 1, 2), "bool")]
    chosen = [cs.Node("y", cs.ops.Where(), ["flag", "n", "n"])]
    client.register("exact", cs.Pipeline(inputs, chosen, "y"))
    client.register("mask", cs.Pipeline(inputs[1:], [], "flag"))
    np.save("n.npy", np.int64([[[[2**60 + 1, 7]]]]))
    np.save("flag.npy", [[[[True, False]]]])
    assert str(2**60 + 1) in convserve("run exact n.npy flag.npy -o y.npy")
    assert np.array_equal(np.load("y.npy"), np.load("n.npy"))
    convserve("bench exact --callers 1 --seconds 0.01")
    convserve("run mask flag.npy -o mask.png")
    assert np.asarray(Image.open("mask.png")).tolist() == [[255, 0]]
