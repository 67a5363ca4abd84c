"""Detections through a server."""

import asyncio

import numpy as np
import pytest

import convserve as cs
from tests.support.detectors import (
    CAT,
    FOUND,
    FRAME,
    NAMES,
    SCENE,
    STAGE,
    detector,
    network,
    predictions,
    summary,
)
from tests.support.frames import jpeg

V8 = predictions("yolov8", SCENE)


def test_calls_and_streams_give_named_boxes(client):
    info = client.register("yolo", detector(V8, limit=7))
    assert info.outputs == ("boxes", "scores", "classes", "count")
    assert client.get("yolo").detect == cs.ops.Detect(limit=7, head="yolov8", task="detect")
    for _ in range(3):  # the server remembers a call that it has seen
        assert summary(client.detect("yolo", FRAME)) == FOUND
        assert summary(client.detect("yolo", FRAME, score=0.7)) == FOUND[:1]
        assert summary(client.detect("yolo", FRAME, classes=["bee", 0])) == FOUND[1:]
        assert client.run("yolo", FRAME, score=0.95)["count"].tolist() == [0]
    assert [summary(it.detections) for it in client.stream("yolo", [FRAME] * 3)] == [FOUND] * 3
    with pytest.raises(cs.Error, match="no Detect stage"):
        client.detect("identity", np.ones((1, 1, 1, 1)))
    with pytest.raises(cs.Error, match="for a model with a Detect stage"):
        client.run("identity", np.ones((1, 1, 1, 1)), score=0.5)


def test_a_jpegs_boxes_are_in_its_own_pixels(server):
    stage = cs.ops.Image("jpeg", STAGE.size, fit="letterbox")

    async def detect():
        async with cs.AsyncClient(server.address) as client:
            await client.register("yolo-jpeg", detector(V8, image=stage))
            return await client.detect("yolo-jpeg", jpeg(FRAME))

    assert summary(asyncio.run(detect())) == FOUND


def test_masks_and_results_in_the_callers_own_memory(server):
    prototypes = np.random.default_rng(0).standard_normal((1, 2, 32, 40), np.float32)
    model = detector(predictions("yolov8", [CAT._replace(extra=(1, -2))]), NAMES, prototypes)
    local = cs.prepare(model, tune="off")
    expected = local(FRAME)
    with server.client(shared_memory=True) as client:
        client.register("segmenter", model)
        out = {name: client.empty(it.shape, it.dtype) for name, it in expected.items()}
        (found,) = client.detect("segmenter", FRAME, out=out)
    assert np.array_equal(found.mask, local.detect(FRAME)[0].mask)
    assert all(np.array_equal(out[name], it) for name, it in expected.items())


def test_names_come_and_change_without_a_new_version(client):
    def register(metadata, labels=None, **options):
        model = cs.from_onnx(
            network(V8, metadata), image=STAGE, detect=cs.ops.Detect(), labels=labels
        )
        version = client.register("named", model, **options).version
        return version, client.detect("named", FRAME)[0].label

    version, label = register({}, replace=True)  # as release 1 stored every file
    assert label == "2"
    assert register(NAMES) == (version, "cat")
    assert register(NAMES, {2: "chat"}) == register(NAMES) == (version, "chat")
    assert register(NAMES, replace=True) == (version, "cat")
    assert client.get("named").metadata == NAMES
