"""The detection stage, in process."""

import math

import cv2
import numpy as np
import onnx
import pytest

import convserve as cs
from tests.support.detectors import (
    BEE,
    CAT,
    CELLS,
    FOUND,
    FRAME,
    NAMES,
    SCENE,
    SIZE,
    STAGE,
    Thing,
    detector,
    network,
    predictions,
    summary,
)
from tests.support.devices import prepare_on

V8 = predictions("yolov8", SCENE)


def prepared(*arguments, **options):
    return cs.prepare(detector(*arguments, **options), tune="off")


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolov8_transposed", "yolov10", "yolox"])
def test_each_head_is_recognised_and_decoded(head):
    model = detector(predictions(head, [BEE, CAT] if head == "yolov10" else SCENE))
    assert (model.detect.head, model.detect.task) == (head, "detect")
    assert summary(cs.prepare(model, tune="off").detect(FRAME)) == FOUND


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolov10", "yolox"])
def test_shapes_alone_tell_the_usual_exports_apart(head):
    assert detector(predictions(head, [CAT], 80), {}).detect.head == head


def test_results_are_padded_and_typed(device):
    y = prepare_on(device, detector(V8, limit=5))(np.stack([FRAME] * 2))
    assert {name: (it.shape, it.dtype.name) for name, it in y.items()} == {
        "boxes": ((2, 5, 4), "float32"),
        "scores": ((2, 5), "float32"),
        "classes": ((2, 5), "int32"),
        "count": ((2,), "int32"),
    }
    assert y["count"].tolist() == [2, 2] and y["classes"][1].tolist() == [2, 1, -1, -1, -1]
    assert not y["boxes"][:, 2:].any() and not y["scores"][:, 2:].any()


def test_boxes_go_back_through_each_crop_and_stay_inside_it():
    run = prepared(predictions("yolov8", [Thing((150, 64, 40, 16), 0.5, 0)]))
    found = run.detect(FRAME, crop=[(10, 20, 80, 64), (0, 0, 320, 200)])
    assert [(it.image, it.box) for it in found] == [(0, (75, 48, 90, 56)), (1, (260, 84, 320, 116))]


def test_without_an_image_stage_boxes_are_in_the_inputs_pixels():
    assert prepared(V8, image=None).detect(np.zeros((1, 3, *SIZE)))[0].box == (30, 45, 50, 55)


def test_a_call_may_raise_the_threshold_or_name_its_classes():
    run = prepared(V8)
    assert summary(run.detect(FRAME, score=0.7)) == FOUND[:1]
    assert run.detect(FRAME, score=0.95) == []
    for classes in "bee", ["ant", "bee"], {1}, np.array([1, 7]):
        assert summary(run.detect(FRAME, classes=classes)) == FOUND[1:]
    assert summary(run.detect(FRAME)) == FOUND
    for options, words in [
        ({"score": 0.1}, "at least the 0.25"),
        ({"classes": ["dog"]}, r"'dog'; expected a class's number or its name \(ant, bee, cat\)"),
        ({"classes": []}, "at least one"),
        ({"dtype": "uint8"}, "float32 for a detector"),
    ]:
        with pytest.raises(cs.Error, match=words):
            run(FRAME, **options)
    with pytest.raises(cs.Error, match="no Detect stage"):
        cs.prepare(STAGE, tune="off").detect(FRAME)


@pytest.mark.parametrize(("iou", "limit"), [(0.1, 300), (0.45, 300), (0.7, 150), (1, 500)])
def test_suppression_is_opencvs_when_every_anchor_passes(iou, limit):
    random, count = np.random.default_rng(0), 3 * len(CELLS)
    boxes = random.uniform((30, 30, 5, 5), (130, 98, 50, 50), (count, 4))
    scores, classes = random.uniform(0.3, 1, count), random.integers(0, 3, count)
    things = list(map(Thing, boxes, scores, classes))
    run = prepared(predictions("yolov5", things), image=None, iou=iou, limit=limit)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
    kept = cv2.dnn.NMSBoxesBatched(corners, scores, classes, 0.25, iou)[:limit]
    found = run.detect(np.zeros((1, 3, *SIZE)))
    np.testing.assert_allclose([it.score for it in found], scores[kept], rtol=1e-6)
    np.testing.assert_allclose([it.box[:2] for it in found], corners[kept, :2], atol=1e-4)


@pytest.mark.parametrize("head", ["yolov8", "yolov8_transposed"])
@pytest.mark.parametrize("classes", [1, 7, 8, 9, 80])
def test_each_anchor_gets_the_first_of_its_best_classes(head, classes):
    values = np.random.default_rng(0).integers(1, 9, (1, 4 + classes, 423)).astype(np.float32) / 8
    given = values if head == "yolov8" else values.swapaxes(1, 2).copy()
    y = prepared(given, {}, head=head, task="detect", score=0, iou=1, limit=423)(FRAME)
    order = np.argsort(-values[0, 4:].max(0), kind="stable")
    assert np.array_equal(y["scores"][0], values[0, 4:].max(0)[order])
    assert np.array_equal(y["classes"][0], values[0, 4:].argmax(0)[order])


def test_what_is_not_a_number_is_no_detection():
    run = prepared(predictions("yolox", [CAT]))
    values = predictions("yolox", [BEE, CAT, BEE._replace(kind=0)])
    values[0, -1, 2] = 1000  # its width overflows
    assert summary(prepared(values).detect(FRAME)) == FOUND
    blind = prepared(V8, image=None)
    assert blind.detect(np.full((1, 3, *SIZE), np.nan)) == [] != run.detect(FRAME)


@pytest.mark.parametrize("head", ["yolov8", "yolov10"])
def test_keypoints(head):
    values = predictions(head, [CAT._replace(extra=(40, 50, 0.5, -9, 20, 0.25))])
    (found,) = prepared(values, {**NAMES, "task": "pose", "kpt_shape": "[2, 3]"}).detect(FRAME)
    assert found.keypoints.tolist() == [[80, 72, 0.5], [0, 12, 0.25]]


def test_turned_boxes_suppress_only_those_that_lie_along_them():
    def stick(score, angle):
        return Thing((80, 64, 60, 6), score, 0, (angle,))

    values = predictions("yolov8", [stick(0.9, 0.5), stick(0.8, 0.52), stick(0.7, 2.0)])
    first, second = prepared(values, {**NAMES, "task": "obb"}).detect(FRAME)
    assert (first.box, first.angle, second.angle) == ((100, 94, 220, 106), 0.5, 2.0)
    expected = cv2.boxPoints(((160, 100), (120, 12), math.degrees(0.5)))
    np.testing.assert_allclose(sorted(first.corners.tolist()), sorted(expected.tolist()), atol=1e-3)


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "yolov10"])
def test_masks(head):
    prototypes = np.random.default_rng(0).standard_normal((1, 2, 32, 40), np.float32)
    values = predictions(head, [CAT._replace(extra=(1, -2))])
    run = prepared(values, NAMES, prototypes, image=cs.ops.Image("rgb", SIZE))
    frame = np.zeros((256, 320, 3), np.uint8)
    logits = cv2.resize(prototypes[0, 0] - 2 * prototypes[0, 1], (320, 256))
    expected = np.zeros((256, 320), bool)
    expected[90:110, 60:100] = logits[90:110, 60:100] > 0
    assert (run.detect(frame)[0].mask != expected).sum() <= 1 < expected.sum()
    assert run(frame)["masks"].shape == (1, 1, 32, 40)


def decoded_by_strides(model):
    strides = onnx.numpy_helper.from_array(CELLS[None, :, 2:].copy(), "strides")
    model.graph.initializer.append(strides)
    model.graph.node.append(onnx.helper.make_node("Mul", ["y", "strides"], ["decoded"]))
    model.graph.output[0].name = "decoded"
    return model


@pytest.mark.parametrize(
    ("model", "words", "answer"),
    [
        (
            network(predictions("yolov8_transposed", [CAT], 80), {}),
            "79 classes.*--head yolox; or 80 classes.*--head yolov8_transposed",
            {"head": "yolov8_transposed"},
        ),
        (
            decoded_by_strides(network(predictions("yolox", [CAT]), {})),
            "--head yolov5; or .*--head yolov8_transposed",
            {"head": "yolov5"},
        ),
        (
            network(predictions("yolox", [BEE._replace(kind=0)], 1), {}),
            "--head yolox; or finished boxes.*--head yolov10",
            {"head": "yolox"},
        ),
        (
            network(predictions("yolov8", [CAT], 52), {}),
            "52 classes.*--task detect; or .*--keypoints 17,3",
            {"keypoints": (17, 3)},
        ),
    ],
)
def test_two_readings_are_asked_about(model, words, answer):
    with pytest.raises(cs.Error, match=words):
        cs.from_onnx(model, detect=cs.ops.Detect())
    detect = cs.from_onnx(model, detect=cs.ops.Detect(**answer)).detect
    assert answer.items() <= vars(detect).items()


@pytest.mark.parametrize(
    ("values", "metadata", "settings", "words"),
    [
        (np.ones((1, 7, 9), np.float32), {}, {}, "that of no known head"),
        (V8, {}, {"head": "yolox"}, "no yolox head"),
        (V8, {"task": "classify"}, {}, "gives no boxes"),
        (V8, {"task": "pose"}, {}, "needs Detect.keypoints"),
        (V8, {"task": "segment"}, {}, "prototypes"),
        (V8, {"head": "RTDETRDecoder"}, {}, "RT-DETR"),
        (V8, {}, {"score": 25}, "score is 25; expected 0 to 1"),
    ],
)
def test_what_is_no_detector_is_refused(values, metadata, settings, words):
    with pytest.raises(cs.Error, match=words):
        detector(values, metadata, **settings)


def test_a_model_that_filters_its_own_boxes():
    """As with `nms=True`: how many rows there are depends on the data."""
    model = network(predictions("yolov10", [BEE, CAT]), {**NAMES, "args": "{'nms': True}"})
    node, constant = onnx.helper.make_node, onnx.numpy_helper.from_array
    model.graph.initializer.extend(
        [constant(np.int64(it), name) for name, it in (("i", 4), ("j", 0))]
    )
    model.graph.node.extend(
        [
            node("Gather", ["y", "i"], ["scores"], axis=2),
            node("Gather", ["scores", "j"], ["row"]),
            node("NonZero", ["row"], ["places"]),
            node("Gather", ["places", "j"], ["kept"]),
            node("Gather", ["y", "kept"], ["boxes"], axis=1),
        ]
    )
    model.graph.output[0].name = "boxes"
    run = cs.prepare(cs.from_onnx(model, image=STAGE, detect=cs.ops.Detect()), tune="off")
    assert summary(run.detect(FRAME)) == FOUND
