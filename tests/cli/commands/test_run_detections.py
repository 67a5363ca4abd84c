"""`convserve register --detect`, and `run` on a detector."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from convserve.catalog.store import Store
from tests.support.detectors import CAT, FRAME, NAMES, SCENE, network, predictions


@pytest.fixture(autouse=True)
def files(offline):
    Image.fromarray(FRAME).save("street.png")
    onnx.save(network(predictions("yolov8", SCENE)), "yolo.onnx")


def test_objects_are_printed_and_drawn(convserve):
    convserve("register yolo yolo.onnx --detect")
    rows = [line.split() for line in convserve("run yolo street.png -o boxes.png").splitlines()]
    assert rows[:2] == [
        ["label", "score", "x1", "y1", "x2", "y2"],
        ["cat", "90.0%", "60", "62", "100", "82"],
    ]
    drawn = np.asarray(Image.open("boxes.png")).any(2)
    assert drawn[62:83, 60].all() and drawn[82, 60:105].all() and not drawn[90:].any()
    (found,) = convserve.json("run yolo street.png --classes bee -o y.npz")["detections"]
    assert (found["label"], found["box"]) == ("bee", [64, 62, 104, 82])
    assert np.load("y.npz")["count"].tolist() == [1]
    assert "Nothing was found" in convserve("run yolo street.png --score 0.95")
    assert "classes: ant, bee, cat" in convserve("show yolo")


@pytest.mark.parametrize(
    ("extra", "metadata"),
    [((0.7,), {"task": "obb"}), ((90, 90), {"task": "pose", "kpt_shape": "[1, 2]"}), ((1,), {})],
)
def test_angles_keypoints_and_masks_are_drawn(convserve, extra, metadata):
    prototypes = None if metadata else np.ones((1, 1, 32, 40), np.float32)
    values = predictions("yolov8", [CAT._replace(extra=extra)])
    onnx.save(network(values, NAMES | metadata, prototypes), "more.onnx")
    convserve("register more more.onnx --detect")
    convserve("run more street.png -o boxes.png")
    drawn = np.asarray(Image.open("boxes.png")).any(2)
    where = {"obb": np.s_[86:95, 80:100], "pose": np.s_[152, 180]}
    assert drawn[where.get(metadata.get("task"), np.s_[72, 80])].any()


def test_the_stage_suits_the_head_unless_flags_say_otherwise(offline):
    def stage(words):
        offline(f"pack m {words} --detect --replace --data-dir store")
        (it,) = Store(Path("store")).read("m").pipeline.image_stages.values()
        return it.format, it.size, it.fit, it.channels, round(1 / it.scale[0])

    onnx.save(network(predictions("yolox", SCENE), {}), "yolox.onnx")
    assert stage("yolo.onnx") == ("rgb", (128, 160), "letterbox", "rgb", 255)
    assert stage("yolox.onnx") == ("rgb", (128, 160), "letterbox", "bgr", 1)
    assert stage("yolo.onnx --image yuv420p --fit cover") == (
        "i420",
        (128, 160),
        "cover",
        "rgb",
        255,
    )
    assert "--score needs --detect" in offline.error("pack m yolo.onnx --score 0.5")


def test_labels_given_at_registration_travel_with_the_model(convserve):
    Path("labels.txt").write_text("0 fourmi\n2 chat\n")
    convserve("register yolo yolo.onnx --detect --labels labels.txt")
    assert [it["label"] for it in convserve.json("run yolo street.png")["detections"]] == [
        "chat",
        "1",
    ]
    Path("labels.txt").write_text("a\nb\n")
    assert "one for each of 3" in convserve.error(
        "register yolo yolo.onnx --detect --labels labels.txt"
    )
    np.save("w.npy", np.ones((1, 1)))
    np.save("x.npy", np.float32([1, 9]).reshape(1, 2, 1, 1))
    convserve("register same w.npy --groups 2 --labels labels.txt")
    assert convserve.json("run same x.npy --top 1")["classes"][0][0]["label"] == "b"
