"""The image stage against OpenCV, Pillow and FFmpeg."""

import subprocess
from itertools import cycle, repeat

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import convserve as cs
from convserve.model.description import describe, rebuild
from convserve.model.pipeline import as_pipeline
from tests.support.devices import prepare_on
from tests.support.frames import RAW_FORMATS, encode, padded
from tests.support.onnx_models import parse
from tests.support.tools import require

MEAN, SCALE = (123.7, 116.3, 103.5), (1 / 58.4, 1 / 57.1, 1 / 57.4)
FITS = "stretch", "letterbox", "cover"


def by_pillow(pixels, size):
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def by_opencv(pixels, size):
    """In floats: on bytes it rounds its weights too."""
    return cv2.resize(np.float32(pixels), size)


def fitted(resize, rgb, mapping, size):
    (x, y, width, height), target = mapping.source, mapping.target
    canvas = np.full((*size, 3), 114.0)
    inside = canvas[target.y : target.y + target.height, target.x : target.x + target.width]
    inside[:] = resize(rgb[y : y + height, x : x + width], target[2:])
    return canvas.transpose(2, 0, 1)[None]


def levels(y):
    return y / np.reshape(SCALE, (3, 1, 1)) + np.reshape(MEAN, (3, 1, 1))


@pytest.mark.parametrize(
    ("format", "fit", "antialias"),
    [
        *zip(RAW_FORMATS, cycle(FITS), repeat(False)),
        *zip(["bgr", "rgba", "nv12", "i420", "uyvy"], cycle(FITS), repeat(True)),
    ],
)
def test_a_photograph_comes_out_as_the_libraries_give_it(device, format, fit, antialias):
    frame, rgb = encode(data.coffee(), format)
    stage = cs.ops.Image(
        format, (150, 224), fit=fit, channels="rgb", mean=MEAN, scale=SCALE, antialias=antialias
    )
    run = prepare_on(device, stage)
    size = {"frame_width": 600, "frame_height": 400}
    for crop in (None, (101, 53, 333, 290), (7, 9, 40, 21), (0, 3, 599, 21), (5, 0, 9, 400)):
        for given, options in ((frame, {}), (padded(frame, format, 38, 8), size)):
            y = run(given, crop=crop, **options)
            resize = by_pillow if antialias else by_opencv
            expected = fitted(resize, rgb, run.mappings["input"], stage.size)
            # Pillow rounds to whole levels after each of its two passes.
            assert np.abs(levels(y) - expected).max() < (1.5 if antialias else 0.6)


def test_antialiasing_is_pillows_at_any_ratio(device):
    """In floats, where Pillow does not round. Noise shows any weight that is off."""
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, (2, 300, 2500), np.uint8)
    for size in ((1, 1), (3, 131), (37, 300)):
        run = prepare_on(device, cs.ops.Image("grey", size, antialias=True))
        for width, height in (2500, 300), size[::-1], *random.integers(1, (2500, 90), (8, 2)):
            x, y = random.integers(0, (2501 - width, 301 - height))
            crops = np.float32(frames[:, y : y + height, x : x + width])
            expected = [[by_pillow(crop, size[::-1])] for crop in crops]
            actual = run(frames, crop=(x, y, width, height))
            np.testing.assert_allclose(actual, expected, atol=0.005, strict=True)


@pytest.mark.parametrize("format", ["bgr", "i420"])
def test_a_grey_network_takes_colour_frames(device, format):
    frame, rgb = encode(data.coffee(), format)
    model = parse("float[1,1,400,600] x", "y = Relu(x)")
    y = prepare_on(device, cs.from_onnx(model, image=cs.ops.Image(format, (400, 600))))(frame)
    assert np.abs(y[0, 0] - cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)).max() < 1


def test_a_colour_network_takes_grey_frames_unless_the_stage_says_otherwise():
    model = parse("float[1,4,4,3] x", "y = Relu(x)")
    run = cs.prepare(cs.from_onnx(model, image=cs.ops.Image("grey", 4)), tune="off")
    assert np.array_equal(run(np.full((4, 4), 7, np.uint8)), np.full((1, 4, 4, 3), 7))
    with pytest.raises(cs.Error, match="the image stage gives"):
        cs.from_onnx(model, image=cs.ops.Image("grey", 4, channels="grey"))


@pytest.mark.parametrize(
    ("format", "height", "options", "colours"),
    [
        ("yuv420p", 578, {}, "bt709:tv"),
        ("nv12", 576, {}, "bt601:tv"),
        ("yuyv422", 720, {}, "bt601:tv"),
        ("nv21", 720, {"matrix": "bt601", "range": "full"}, "bt601:pc"),
        ("uyvy422", 32, {"matrix": "bt709"}, "bt709:tv"),
        ("yuvj420p", 720, {}, "bt709:pc"),
    ],
)
def test_colours_are_ffmpegs(format, height, options, colours):
    def ffmpeg(pixels, source, scale, target):
        command = [require("ffmpeg"), "-v", "error", "-f", "rawvideo", "-s", f"64x{height}"]
        command += ["-pix_fmt", source, "-i", "-", "-vf", f"scale={scale}:flags={exact}"]
        command += ["-f", "rawvideo", "-pix_fmt", target, "-"]
        done = subprocess.run(command, input=pixels.tobytes(), capture_output=True, check=True)
        return np.frombuffer(done.stdout, np.uint8)

    exact, (matrix, range) = "neighbor+accurate_rnd+full_chroma_int", colours.split(":")
    patches = np.random.default_rng(0).integers(0, 256, (height // 2, 32, 3), np.uint8)
    rgb = patches.repeat(2, 0).repeat(2, 1)
    frame = ffmpeg(rgb, "rgb24", f"out_color_matrix={matrix}:out_range={range}", format)
    expected = ffmpeg(frame, format, f"in_color_matrix={matrix}:in_range={range}", "rgb24")
    run = cs.prepare(cs.ops.Image(format, (height, 64), **options), tune="off")
    y = run(frame.reshape(height, -1) if "422" in format else frame.reshape(-1, 64))
    assert np.abs(y[0].transpose(1, 2, 0) - expected.reshape(rgb.shape)).max() < 1


def test_spare_rows_do_not_make_a_frame_hd():
    frame, rgb = encode(cv2.resize(data.coffee(), (64, 576)), "nv12")
    run = cs.prepare(cs.ops.Image("nv12", (576, 64)), tune="off")
    y = run(padded(frame, "nv12", 0, 64), frame_height=576)
    assert np.abs(y[0].transpose(1, 2, 0) - rgb).max() < 1


def test_only_the_default_matrix_changes_a_stored_stage():
    def stored(format, **options):
        return describe(as_pipeline(cs.ops.Image(format, 4, **options)))[0]

    released = {"format", "size", "fit", "channels", "mean", "scale", "fill"}
    for description in stored("nv12", matrix="bt601"), stored("rgb"):
        assert description["nodes"][0]["arguments"].keys() == released
    assert rebuild(stored("nv12", matrix="bt601"), {}).nodes[0].op.matrix == "bt601"
    assert rebuild(stored("nv12"), {}).nodes[0].op.matrix == "auto"


def test_a_list_of_crops_is_one_batch_even_for_a_model_that_fixes_its_batch(device):
    model = parse("float[1,3,6,8] x", "s = Constant<value_ints=[1,-1]>() y = Reshape(x, s)")
    stage = cs.ops.Image("bgr", (6, 8), fit="letterbox")
    run, frame = prepare_on(device, cs.from_onnx(model, image=stage)), data.coffee()
    crops = [(0, 0, 600, 400), (5, 7, 11, 90), (300, 200, 8, 6)]
    alone = [(run(frame, crop=it).copy(), run.mappings["x"]) for it in crops]
    assert np.array_equal(run(frame, crop=np.array(crops)), np.concatenate([y for y, _ in alone]))
    assert run.mappings["x"] == [mapping for _, mapping in alone]
    for crop, words in (([], "crop is"), ([*crops, (0, 0, 601, 1)], "inside a frame")):
        with pytest.raises(cs.Error, match=words):
            run(frame, crop=crop)


def test_crops_are_refused_where_they_would_mix():
    nodes = [cs.Node("a", cs.ops.Image("grey", 2), "x"), cs.Node("y", cs.ops.Softmax(0), "a")]
    run = cs.prepare(cs.Pipeline("x", nodes, "y"), tune="off")
    with pytest.raises(cs.Error, match="treats each image of a batch alone"):
        run(np.zeros((8, 8), np.uint8), crop=[(0, 0, 2, 2)] * 2)
    with pytest.raises(cs.Error, match="the number of frames is 2"):
        run(np.zeros((2, 8, 8), np.uint8), crop=[(0, 0, 2, 2)] * 2)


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
