"""`convserve run` on classifiers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import convserve as cs
from tests.cli.samples import CLASSIFIER, COMMAND, PIXELS
from tests.support.onnx_models import by_onnxruntime, parse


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


@pytest.mark.parametrize("flags", ["", "--json", "-o y.npy"])
@pytest.mark.parametrize(
    "body",
    [
        "t = GlobalAveragePool(x) y = Flatten(t)",
        "y = GlobalAveragePool(x)",
        "y = Reshape(x, boxes)",
    ],
)
def test_a_network_is_not_given_raw_pixels_unasked(convserve, body, flags):
    onnx.save(parse("float[1,3,64,64] x", body, boxes=[1, 3, -1]), "m.onnx")
    Image.fromarray(PIXELS).save("photo.png")
    convserve("register net m.onnx")
    assert "--imagenet, or with --image rgb" in convserve.error(f"run net photo.png {flags}")
    assert not Path("y.npy").exists()
    convserve("register net m.onnx --image rgb --replace")
    convserve(f"run net photo.png {flags}")


@pytest.mark.parametrize(
    ("body", "logits", "expected"),
    [
        ("t = Sigmoid(x) y = Flatten(t)", [5, 4], 0.9933),
        ("t = Flatten(x) u = Sigmoid(t) y = Clip(u, low, high)", [5, 4], 0.9933),
        ("t = Softmax<axis=1>(x) u = GlobalAveragePool(t) y = Flatten(u)", [5, 4], 0.7311),
        ("t = Sigmoid(x) u = Mul(t, ten) y = Flatten(u)", [9, 0], 0.9933),
        ("y = Flatten(x)", [0.75, 0.25], 0.6225),  # logits that happen to add up to 1
        ("y = Flatten(x)", [-5], 0.0067),
        ("t = Sigmoid(x) y = Flatten(t)", [-5], 0.0067),
    ],
)
def test_the_last_op_says_whether_scores_are_probabilities(convserve, body, logits, expected):
    onnx.save(parse("float[1,c,1,1] x", body, low=0.0, high=1.0, ten=10.0), "m.onnx")
    np.save("x.npy", np.reshape(logits, (1, -1, 1, 1)))
    convserve("register net m.onnx")
    ((best,),) = convserve.json("run net x.npy --top 1")["classes"]
    assert best["probability"] == pytest.approx(expected, abs=1e-4)


def test_a_layers_own_sigmoid_gives_probabilities(convserve):
    np.save("w.npy", [[1]])
    np.save("x.npy", np.reshape([5, 4, 3], (1, 3, 1, 1)))
    convserve("register gate w.npy --groups 3 --activation sigmoid")
    assert "99.3%" in convserve("run gate x.npy --top 1")


def test_labels_stay_text_in_any_locale(convserve, client):
    client.register("same", cs.Pipeline("x", cs.Node("y", cs.ops.Softmax(), "x"), "y"))
    np.save("x.npy", np.float32([[1, 0]]))
    Path("labels.txt").write_text("caf\xe9\xa0noir\n\x1b[32mtea", "utf-8")
    words = "run same x.npy --labels labels.txt"
    first, second = convserve(words).splitlines()[1:3]
    assert first.endswith("73.1%  caf\xe9\xa0noir") and second.endswith(r"\x1b[32mtea")
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert rb"caf\xe9" in subprocess.check_output([*COMMAND, *words.split()], env=env)
