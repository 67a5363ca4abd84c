"""Frames through a server."""

import numpy as np
import pytest
from skimage import data

import convserve as cs
from tests.support.frames import encode, jpeg, padded

PHOTO = data.coffee()


def test_a_padded_frame_and_its_crops(client):
    stage = cs.ops.Image("i420", 8, fit="letterbox", matrix="bt709", range="full", antialias=True)
    client.register("padded", stage, replace=True)
    frame, _ = encode(PHOTO, "i420")
    local, size = cs.prepare(stage, tune="off"), {"frame_width": 600, "frame_height": 400}
    for crop in None, (1, 2, 30, 40), [(1, 2, 30, 40)], [(1, 2, 30, 40), (0, 0, 600, 400)]:
        reply = client.run_detailed("padded", padded(frame, "i420", 40, 16), crop=crop, **size)
        assert np.array_equal(reply.output, local(frame, crop=crop))
        assert reply.mappings == local.mappings
    with pytest.raises(cs.Error, match="frame height is 401"):
        client.run("padded", frame, frame_height=401)


def test_a_damaged_jpeg_fails_alone(client):
    stage, file = cs.ops.Image("jpeg", 8), jpeg(PHOTO)
    client.register("mjpeg", stage, replace=True)
    first, damaged, last = client.stream("mjpeg", [file, file[:2000], bytearray(file)])
    assert "the JPEG is damaged" in damaged.error.message
    expected = cs.prepare(stage, tune="off")(file)
    assert np.array_equal(first.output, expected) and np.array_equal(last.output, expected)
    assert first.reply.mappings["input"].source == (0, 0, 600, 400)
