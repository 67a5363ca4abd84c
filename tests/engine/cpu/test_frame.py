"""The image stage's kernel reads whole words and vectors, and must stay inside the frame."""

import numpy as np
import pytest

import convserve as cs
from convserve.engine.run.frames import stage_frame
from convserve.ir import reference
from convserve.ir.pixel_formats import PIXEL_FORMATS
from tests.support.devices import device_names, open_test_device, prepare_on
from tests.support.walls import against_a_wall


@pytest.mark.parametrize("cpu", [it for it in device_names() if it.startswith("cpu")])
@pytest.mark.parametrize("format", ["rgb", "bgra", "grey", "nv21", "i420", "uyvy"])
@pytest.mark.parametrize(
    ("frame", "crop", "size"),
    [
        pytest.param((2, 2), (0, 0, 2, 2), (3, 5), id="rows shorter than a word"),
        pytest.param((6, 42), (0, 0, 42, 6), (6, 42), id="the same size"),
        pytest.param((6, 42), (4, 1, 38, 5), (3, 38), id="the same width from an even column"),
        pytest.param((6, 42), (5, 1, 37, 5), (5, 37), id="the same width from an odd column"),
        pytest.param((12, 60), (0, 0, 60, 12), (4, 20), id="a third"),
        pytest.param((4, 30), (0, 0, 30, 4), (7, 601), id="wider than a chunk"),
        pytest.param((2, 2), (0, 0, 2, 2), (1, 1), id="to one pixel"),
        pytest.param((90, 992), (3, 1, 989, 89), (35, 3), id="windows wider than a piece"),
    ],
)
def test_the_ends_of_rows(cpu, format, frame, crop, size):
    (height, width), pixels = frame, PIXEL_FORMATS[format]
    rows = height * 3 // 2 if pixels.is_planar else height
    data = np.random.default_rng(0).integers(0, 256, (1, rows, width * pixels.pixel_bytes), "u1")
    for antialias in (False, True):
        stage = cs.ops.Image(format, size, antialias=antialias)
        run = prepare_on(open_test_device(cpu), stage)
        for side in ("start", "end"):
            y = run(against_a_wall(data, side), crop=crop, frame_width=width)
            words = stage_frame(stage, data, crop, width).words
            exact = reference.solve(run.plan.steps[0].problem, [data, words])
            np.testing.assert_allclose(y, exact, atol=2e-3)
