"""The commands against a server process."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import convserve as cs
from convserve.client import Client
from convserve.errors import Unavailable
from tests.support.onnx_models import FIXTURES, assert_close, by_onnxruntime, normal, parse
from tests.support.server import PATIENCE, eventually, running_server

CLASSIFIER = FIXTURES / "mobilenet_v2-dynamo-static.onnx"
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
COMMAND = sys.executable, "-m", "convserve"


def test_a_layers_life(convserve):
    weight, x = normal(4, 3, 3, 3), normal(1, 3, 9, 8)
    np.save("w.npy", weight)
    np.save("x.npy", x)
    assert convserve("list") == "No layers are registered.\n"
    assert "1 node, 432 B of weights" in convserve("register edges w.npy --stride 2,1 --padding 1")
    assert "has not run yet" in convserve("show edges")
    assert "wrote y.npy" in convserve("run edges x.npy -o y.npy")
    model = parse("float[1,3,9,8] x", "y = Conv<strides=[2,1], pads=[1,1,1,1]>(x, w)", w=weight)
    assert_close(np.load("y.npy"), by_onnxruntime(model, {"x": x})["y"])

    assert [layer["name"] for layer in convserve.json("list")] == ["edges"]
    assert convserve("list").splitlines()[1].startswith("edges  ")
    assert convserve.error("register edges w.npy").startswith("ALREADY_EXISTS: ")
    assert convserve.json("register edges w.npy --replace --policy cpu")["policy"] == "cpu"
    convserve("delete edges")
    assert convserve.error("run edges x.npy").startswith("NOT_FOUND: ")


def test_a_picture_is_classified_from_an_onnx_file(convserve):
    Image.fromarray(PIXELS).save("photo.png")
    Path("labels.txt").write_text("".join(f"[b]kind {n}\n" for n in range(20)))
    convserve("register net --imagenet", CLASSIFIER)
    x = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    scores = by_onnxruntime(CLASSIFIER, {"input": np.float32([x.transpose(2, 0, 1)])})["output"][0]
    order = np.argsort(-scores)

    (guesses,) = convserve.json("run net photo.png --labels labels.txt --top 3")["classes"]
    assert [it["label"] for it in guesses] == [f"[b]kind {n}" for n in order[:3]]
    assert [it["score"] for it in guesses] == pytest.approx(scores[order[:3]], abs=1e-4)
    share = np.exp(scores.max()) / np.exp(scores).sum()
    assert guesses[0]["probability"] == pytest.approx(share, abs=1e-4)
    assert (
        convserve("run net photo.png --labels labels.txt")
        .splitlines()[1]
        .endswith(f"[b]kind {order[0]}")
    )
    assert [
        int(row.split()[0]) for row in convserve("run net photo.png").splitlines()[1:6]
    ] == list(order[:5])


def test_show_gives_each_nodes_algorithm_and_time(convserve, client):
    np.save("x.npy", normal(1, 3, 64, 64))
    convserve("register net", CLASSIFIER)
    kernels = convserve.json("run net x.npy --timings")["kernels"]
    rows = {row.split()[0]: row for row in convserve("show net").splitlines() if row}
    layer = client.get("net")
    assert {node.name for node in layer.nodes} <= rows.keys()
    assert {kernel["node"] for kernel in kernels} == {step.node for step in layer.plans[0].steps}
    for step in layer.plans[0].steps:
        assert f" {step.algorithm} " in rows[step.node]
        assert f" {step.seconds * 1e3:.3f}" in rows[step.node] and step.seconds > 0
    assert "conv 8x3x3x3 stride=2 padding=1 " in rows[layer.nodes[0].name]
    assert "has not run on opencl yet" in convserve("show net --device opencl")


def test_sizes_that_a_call_decides_can_be_shown(convserve):
    convserve("register unet", FIXTURES / "unet-torchscript-dynamic.onnx")
    assert "resize bilinear size=? " in convserve("show unet")
    assert convserve.json("show unet")["inputs"] == [
        {"name": "input", "shape": [None, 3, None, None]}
    ]


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_picture_goes_through_a_kernel_and_comes_back(convserve, layout):
    Image.fromarray(PIXELS).save("in.png")
    np.save("shift.npy", np.array([[0, 0, 0], [0, 0, 2], [0, 0, 0]]))
    convserve("register shift shift.npy --groups 3 --padding same --padding-mode circular")
    convserve("run shift in.png -o out.PNG --layout", layout)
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


@pytest.mark.parametrize("format", ["rgb", "bgr", "nv12"])
def test_a_picture_is_sent_in_the_stages_format(convserve, format):
    blocks = PIXELS[:4, :4].repeat(2, 0).repeat(2, 1)
    Image.fromarray(blocks).save("in.png")
    np.save("one.npy", np.ones((1, 1)))
    convserve("register same one.npy --groups 3 --size 4x6 --mean 10 --scale 2 --image", format)
    convserve("run same in.png -o y.npy --crop 2,4,6,4")
    actual = np.load("y.npy")[0].transpose(1, 2, 0) / 2 + 10
    np.testing.assert_allclose(actual, blocks[4:, 2:], atol=2.5 if format == "nv12" else 1e-3)


def test_a_model_with_channels_last_gets_and_gives_pictures_so(convserve):
    onnx.save(parse("float[1,h,w,3] x", "y = Relu(x)"), "last.onnx")
    Image.fromarray(PIXELS).save("in.png")
    convserve("register last last.onnx")
    convserve("run last in.png -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), PIXELS)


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


def test_classifying_raw_pixels_gets_a_note(convserve):
    Image.fromarray(PIXELS).save("photo.png")
    for flags, noted in (("", True), ("--imagenet", False)):
        convserve(f"register net --replace {flags}", CLASSIFIER)
        convserve("run net photo.png")
        assert ("pixels of 0 to 255" in convserve.notes) == noted


def test_labels_stay_text_in_any_locale(convserve, client):
    client.register("same", cs.Pipeline("x", cs.Node("y", cs.ops.Softmax(), "x"), "y"))
    np.save("x.npy", np.float32([[1, 0]]))
    Path("labels.txt").write_text("caf\xe9\xa0noir\n\x1b[32mtea", "utf-8")
    words = "run same x.npy --labels labels.txt"
    first, second = convserve(words).splitlines()[1:3]
    assert first.endswith("73.1%  caf\xe9\xa0noir") and second.endswith(r"\x1b[32mtea")
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert rb"caf\xe9" in subprocess.check_output([*COMMAND, *words.split()], env=env)


def test_names_from_a_file_cannot_drive_the_terminal(convserve):
    model = parse("float[1] x", "y = Erf(x)")
    model.graph.node[0].op_type = "\x1b[2J"
    onnx.save(model, "m.onnx")
    assert r"\x1b[2J (node 'y')" in convserve.error("register m m.onnx")


def test_tune_takes_the_layers_own_shape_or_asks_for_one(convserve):
    onnx.save(parse("float[n,2,6,6] x", "y = Conv(x, w)", w=normal(2, 2, 3, 3)), "m.onnx")
    np.save("w.npy", normal(2, 3, 3, 3))
    convserve("register fixed m.onnx")
    convserve("register open w.npy")
    convserve("register framed w.npy --image nv12 --size 6")
    assert convserve("tune fixed").startswith("Tuned fixed on cpu at x [1, 2, 6, 6]")
    assert convserve("tune framed").startswith("Tuned framed on cpu at input ")
    assert "pass --shape" in convserve.error("tune open")
    plans = convserve.json("tune open --shape 1x5x5x3 --shape 2,4,4,3 --layout nhwc")
    assert [plan["shapes"]["input"] for plan in plans] == [[1, 5, 5, 3], [2, 4, 4, 3]]


def test_tune_draws_a_bar_on_a_terminal(convserve):
    np.save("w.npy", normal(2, 3, 3, 3))
    convserve("register bar w.npy")
    ours, theirs = pty.openpty()
    command, screen = [*COMMAND, "tune", "bar", "--shape", "1,3,7,7"], b""
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.returncode == 0
    assert b"cpu at input [1, 3, 7, 7]" in screen and b"1/1" in screen


def test_a_packed_file_is_served_once_copied(convserve, server, client):
    flags = "--imagenet --precision fp32-strict"
    packed = convserve.json(f"pack packed {flags} --data-dir fleet", CLASSIFIER)
    assert convserve.json(f"register direct {flags}", CLASSIFIER)["version"] == packed["version"]
    (server.data_dir / "packed.safetensors").write_bytes(Path(packed["path"]).read_bytes())
    eventually(lambda: len(client.list()) == 2, "the copied layer")
    np.testing.assert_allclose(
        client.run("packed", PIXELS), client.run("direct", PIXELS), atol=1e-5
    )


def test_devices_are_the_servers_if_one_is_named(convserve):
    found = convserve.json("devices")
    assert [device["name"] for device in found["devices"]] == ["cpu"]
    assert found["notes"] and found["notes"][0] in convserve("devices")


def test_devices_says_why_there_is_no_gpu(offline, tmp_path):
    env = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    output = subprocess.run([*COMMAND, "devices"], env=env, capture_output=True, text=True).stdout
    table, notes = output.split("\n\n")
    assert [row.split()[0] for row in table.splitlines()] == ["device", "cpu"]
    assert "no .icd file" in notes


def test_a_token_is_sent(offline, tmp_path, monkeypatch):
    secret = "0123456789abcdef" * 2
    (tmp_path / "tokens").write_text(f"admin {secret}\n")
    with running_server(tmp_path, "--devices", "cpu", "--token-file", "tokens") as guarded:
        assert offline.error("list --server", guarded.address).startswith("UNAUTHENTICATED: ")
        monkeypatch.setenv("CONVSERVE_TOKEN", secret)
        assert offline.json("list --server", guarded.address) == []


def test_an_error_is_one_line_and_status_one(tmp_path):
    command = [*COMMAND, "list", "--server", f"unix:{tmp_path}/none"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("UNAVAILABLE: ")


def test_register_waits_for_a_server_that_is_starting(convserve, monkeypatch):
    refusals, answer = [Unavailable("nobody is listening")] * 3, Client.list

    def starting(client):
        if refusals:
            raise refusals.pop()
        return answer(client)

    np.save("w.npy", normal(2, 3, 3, 3))
    monkeypatch.setattr(Client, "list", starting)
    monkeypatch.setattr("convserve.cli.connection._START_SECONDS", PATIENCE)
    assert convserve("register early w.npy").startswith("Registered") and not refusals


def test_starting_loads_nothing_heavy():
    code = "import sys, convserve.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "numpy", "onnx", "PIL", "pyopencl", "rich"} & set(loaded)


def test_the_demo_writes_a_sheet_and_prints_kernel_times(offline, monkeypatch):
    monkeypatch.setenv("CONVSERVE_TOKEN_FILE", "meant-for-a-real-server")
    rows = [row.split() for row in offline("demo").splitlines()]
    assert {"blur", "sharpen", "edges"} <= {row[0] for row in rows if len(row) == 5}
    assert Image.open("demo.png").size == (3 * 488 + 8, 2 * 354 + 8)

    Image.new("L", (40, 30), 90).save("flat.jpg")
    offline("demo flat.jpg -o flat.png")
    sheet = np.asarray(Image.open("flat.png"))
    assert sheet[[20, 84]][:, [20, 68, 116], 0].tolist() == [[90, 90, 90], [90, 128, 0]]
    assert "other than the input" in offline.error("demo flat.jpg -o flat.jpg")
