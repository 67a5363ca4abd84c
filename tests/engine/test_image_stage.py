"""The image stage against OpenCV."""

import cv2
import numpy as np
import pytest
from skimage import data

import convserve as cs
from tests.support.devices import prepare_on

MEAN, SCALE = (123.7, 116.3, 103.5), (1 / 58.4, 1 / 57.1, 1 / 57.4)


def encode(rgb, format):
    """The frame as a decoder gives it, and OpenCV's RGB of that frame."""
    if format == "nv12":
        height, width, _ = rgb.shape
        planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        chroma = planar[height:].reshape(2, -1).T.reshape(-1, width)
        frame = np.vstack([planar[:height], chroma])
        return frame, cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)
    if format == "grey":
        frame = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return frame, cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(rgb[..., ::-1] if format == "bgr" else rgb), rgb


def by_opencv(rgb, mapping, size):
    (x, y, width, height), target = mapping.source, mapping.target
    canvas = np.full((*size, 3), 114, np.uint8)
    inside = canvas[target.y : target.y + target.height, target.x : target.x + target.width]
    inside[:] = cv2.resize(rgb[y : y + height, x : x + width], target[2:])
    return canvas.transpose(2, 0, 1)[None]


def levels(y):
    return y / np.reshape(SCALE, (3, 1, 1)) + np.reshape(MEAN, (3, 1, 1))


@pytest.mark.parametrize("format", ["rgb", "bgr", "grey", "nv12"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "cover"])
def test_a_photograph_comes_out_as_opencv_gives_it(device, format, fit):
    frame, rgb = encode(data.coffee(), format)
    stage = cs.ops.Image(format, (150, 224), fit=fit, channels="rgb", mean=MEAN, scale=SCALE)
    run = prepare_on(device, stage)
    rows = frame.reshape(len(frame), -1)
    pitched = np.pad(rows, [(0, 0), (0, 37)], constant_values=255)
    for crop in (None, (101, 53, 333, 290), (7, 9, 40, 21)):
        for given, width in ((frame, None), (pitched, rgb.shape[1])):
            y = run(given, crop=crop, frame_width=width)
            # OpenCV rounds to whole levels after each of its two steps.
            expected = by_opencv(rgb, run.mappings["input"], stage.size)
            assert np.abs(levels(y) - expected).max() < 1.5


def test_the_mapping_says_where_a_letterboxed_frame_landed():
    run = cs.prepare(cs.ops.Image("nv12", 640, fit="letterbox"), tune="off")
    run(np.zeros((1620, 1920), np.uint8))
    mapping = run.mappings["input"]
    assert (mapping.source, mapping.target) == ((0, 0, 1920, 1080), (0, 140, 640, 360))
    assert mapping.to_frame(320, 500) == (960, 1080)


def test_a_crop_outside_the_frame_is_refused():
    run = cs.prepare(cs.ops.Image("rgb", 8), tune="off")
    with pytest.raises(cs.Error, match=r"crop is \[5, 0, 6, 4\].*10 wide and 4 high"):
        run(np.zeros((4, 10, 3), np.uint8), crop=(5, 0, 6, 4))


@pytest.mark.parametrize("format", ["grey", "nv12"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_frame_with_channels_is_not_taken_for_a_batch_of_narrow_frames(format, channels):
    run = cs.prepare(cs.ops.Image(format, 8), tune="off")
    frames = np.zeros((48, 66, channels), np.uint8)
    with pytest.raises(cs.Error, match=rf"one frame with.*48 frames.*frame_width={channels}"):
        run(frames)
    if format == "grey":
        assert len(run(frames, frame_width=channels)) == 48
