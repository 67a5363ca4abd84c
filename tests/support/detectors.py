"""Networks that give set predictions in each YOLO head's published layout."""

from typing import NamedTuple

import numpy as np
import onnx

import convserve as cs
from tests.support.onnx_models import parse

SIZE = 128, 160
STAGE = cs.ops.Image("rgb", SIZE, fit="letterbox")
FRAME = np.zeros((200, 320, 3), np.uint8)  # twice as large, and 14 rows down in the network
NAMES = {"names": "{0: 'ant', 1: 'bee', 2: 'cat'}"}
CELLS = np.float32(
    [(x, y, it) for it in (8, 16, 32) for y in range(SIZE[0] // it) for x in range(SIZE[1] // it)]
)


class Thing(NamedTuple):
    box: tuple  # centre and sides, in the network's pixels
    score: float
    kind: int
    extra: tuple = ()


CAT, BEE = Thing((40, 50, 20, 10), 0.9, 2), Thing((42, 50, 20, 10), 0.6, 1)
SAME_CAT, FAINT = Thing((41, 50, 20, 10), 0.8, 2), Thing((100, 80, 8, 8), 0.2, 0)
SCENE = [BEE, SAME_CAT, FAINT, CAT]
FOUND = [("cat", 0.9, (60, 62, 100, 82)), ("bee", 0.6, (64, 62, 104, 82))]


def predictions(head, things, classes=3):
    """[1, ...], with the things spread over the anchors."""
    count = {"yolov5": 3 * len(CELLS), "yolov10": 300}.get(head, len(CELLS))
    rows = []
    for at, (box, score, kind, extra) in zip(places(count, things), things, strict=True):
        centre, sides, scores = np.float32(box[:2]), np.float32(box[2:]), np.eye(classes)[kind]
        if head == "yolov10":
            box = box if len(extra) == 1 else (*centre - sides / 2, *centre + sides / 2)
            rows.append([*box, score, kind, *extra])
        elif head.startswith("yolov8"):
            rows.append([*box, *scores * score, *extra])
        else:
            if head == "yolox":
                stride = CELLS[at, 2]
                box = *centre / stride - CELLS[at, :2], *np.log(sides / stride)
            rows.append([*box, score**0.5, *scores * score**0.5, *extra])
    values = np.zeros((1, count, len(rows[0])), np.float32)
    values[0, places(count, things)] = rows
    return values.swapaxes(1, 2).copy() if head == "yolov8" else values


def places(count, things):
    return np.linspace(0, count - 1, len(things)).astype(int)


def network(values, metadata=NAMES, prototypes=None):
    """Whatever its picture, it gives `values`."""
    body = "g = GlobalMaxPool(x) z = Conv(g, w) f = Reshape(z, s) y = Add(f, values)"
    constants = {
        "w": np.zeros((1, 3, 1, 1), np.float32),
        "s": np.int64([-1, 1, 1]),
        "values": values,
    }
    model = parse(f"float[n,3,{SIZE[0]},{SIZE[1]}] x", body, **constants)
    if prototypes is not None:
        model.graph.initializer.append(onnx.numpy_helper.from_array(prototypes, "maps"))
        model.graph.node.append(onnx.helper.make_node("Add", ["z", "maps"], ["prototypes"]))
        model.graph.output.add(name="prototypes")
    onnx.helper.set_model_props(model, metadata)
    return model


def detector(values, metadata=NAMES, prototypes=None, image=STAGE, **settings):
    model = network(values, metadata, prototypes)
    return cs.from_onnx(model, image=image, detect=cs.ops.Detect(**settings))


def summary(found):
    return [(it.label, round(it.score, 4), tuple(round(x, 2) for x in it.box)) for it in found]
