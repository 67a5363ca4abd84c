"""Detectors as Ultralytics exports them, against its own results and through its own client.

It brings PyTorch, so it is no test dependency: `pip install ultralytics onnxslim` to run these.
"""

import contextlib
import os

import cv2
import numpy as np
import pytest
from skimage import data

import convserve as cs
from tests.support.server import running_server

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
YOLO = pytest.importorskip("ultralytics").YOLO

SIDE = 256
# It needs only a letterbox's bars: a seeded network would magnify a resize's rounding.
PICTURE = cv2.resize(data.coffee(), (SIDE, 168))
BAR = (SIDE - len(PICTURE)) // 2
BGR = PICTURE[..., ::-1].copy()
SETTINGS = {"imgsz": SIDE, "iou": 0.45, "rect": False}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Seeded weights, with each normalisation fitted to the picture so that no signal fades."""
    import torch

    folder = tmp_path_factory.mktemp("ultralytics")

    def export(name):
        if not (folder / f"{name}.onnx").exists():
            torch.manual_seed(0)
            model = YOLO(f"{name}.yaml")
            model.model.names = {number: f"kind {number}" for number in model.model.names}
            for key, module in model.model.eval().named_modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.train()
                    module.momentum, module.eps = 1.0, 0.01
                elif (
                    "cv3." in key
                    and isinstance(module, torch.nn.Conv2d)
                    and module.bias is not None
                ):
                    module.bias.data[:] = -1.8  # the class scores'
            with torch.no_grad():
                square = cv2.resize(PICTURE, (SIDE, SIDE)).transpose(2, 0, 1)
                model.model(torch.tensor(np.stack([square, square[:, ::-1]]) / np.float32(255)))
            with contextlib.chdir(folder):
                model.export(
                    format="onnx",
                    imgsz=SIDE,
                    **({"nms": False} if "26" in name or "10" in name else {}),
                )
        return folder / f"{name}.onnx"

    return export


@pytest.mark.parametrize(
    "name",
    ["yolov8n", "yolov10n"]
    + [
        f"{family}{task}"
        for family in ("yolo11n", "yolo26n")
        for task in ("", "-seg", "-pose", "-obb")
    ],
)
def test_results_agree_with_its_own(exported, name):
    (theirs,) = YOLO(exported(name))(BGR, **SETTINGS)
    stage = cs.ops.Image("rgb", SIDE, fit="letterbox", scale=1 / 255)
    model = cs.from_onnx(exported(name), image=stage, detect=cs.ops.Detect())
    ours = cs.prepare(model, tune="off").detect(PICTURE)
    boxes = theirs.boxes if theirs.obb is None else theirs.obb
    places = (boxes.xyxy if theirs.obb is None else boxes.xywhr).numpy()
    matched = 0
    for row, (place, score, kind) in enumerate(zip(places, boxes.conf, boxes.cls, strict=True)):
        alike = (
            it
            for it in ours
            if it.label == theirs.names[int(kind)] and abs(it.score - score) < 1e-3
        )
        found = next((it for it in alike if np.abs(place_of(it) - place).max() < 0.1), None)
        matched += found is not None or (boxes.conf == score).sum() > 1
        if found and theirs.keypoints is not None:
            np.testing.assert_allclose(found.keypoints, theirs.keypoints.data[row], atol=0.1)
        if found and theirs.masks is not None:
            assert (found.mask != theirs.masks.data[row, BAR:-BAR].numpy()).mean() < 0.002
    # Boxes with equal or nearly equal scores may change places. It drops one whose mask is empty.
    assert matched >= 0.98 * len(places) > 0
    assert len(ours) == len(places) or theirs.masks is not None


def place_of(found):
    x1, y1, x2, y2 = found.box
    turned = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, found.angle
    return np.array(found.box if found.angle is None else turned)


@pytest.mark.parametrize(
    ("name", "task", "part"),
    [
        ("yolo11n", "detect", "boxes"),
        ("yolo11n-seg", "segment", "masks"),
        ("yolo11n-pose", "pose", "keypoints"),
        ("yolo11n-cls", "classify", "probs"),
    ],
)
def test_its_client_gets_what_it_gets_from_the_file(exported, tmp_path, name, task, part):
    with running_server(tmp_path, "--devices", "cpu") as server, server.client() as client:
        client.register(name, cs.from_onnx(exported(name)))
        sources = exported(name), f"grpc://{server.address}/{name}"
        local, served = (YOLO(it, task=task)(BGR, max_det=5, **SETTINGS)[0] for it in sources)
    assert served.names == local.names and served.names[0] == "kind 0"
    difference = getattr(served, part).data.float() - getattr(local, part).data.float()
    assert difference.abs().mean() < 1e-2
