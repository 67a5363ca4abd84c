"""The image stage's kernel reads whole words and vectors, and must stay inside the frame."""

import numpy as np
import pytest

import convserve as cs
from convserve.ir import reference
from convserve.ir.problems.frame import PIXEL_BYTES
from tests.support.devices import device_names, open_test_device, prepare_on
from tests.support.walls import against_a_wall


@pytest.mark.parametrize("cpu", [it for it in device_names() if it.startswith("cpu")])
@pytest.mark.parametrize("format", PIXEL_BYTES)
@pytest.mark.parametrize(
    ("frame", "crop", "size"),
    [
        pytest.param((2, 2), (0, 0, 2, 2), (3, 5), id="rows shorter than a word"),
        pytest.param((6, 42), (0, 0, 42, 6), (6, 42), id="the same size"),
        pytest.param((6, 42), (4, 1, 38, 5), (3, 38), id="the same width from an even column"),
        pytest.param((6, 42), (5, 1, 37, 5), (5, 37), id="the same width from an odd column"),
        pytest.param((12, 60), (0, 0, 60, 12), (4, 20), id="a third"),
        pytest.param((4, 30), (0, 0, 30, 4), (7, 601), id="wider than a chunk"),
    ],
)
def test_the_ends_of_rows(cpu, format, frame, crop, size):
    height, width = frame
    rows = height * 3 // 2 if format == "nv12" else height
    data = np.random.default_rng(0).integers(0, 256, (1, rows, width * PIXEL_BYTES[format]), "u1")
    pipeline = cs.Pipeline("x", [cs.Node("y", cs.ops.Image(format, size), "x")], "y")
    run = prepare_on(open_test_device(cpu), pipeline)
    for side in ("start", "end"):
        y = run(against_a_wall(data, side), crop=crop, frame_width=width)
        boxes = np.array([*crop, 0, 0, size[1], size[0]])
        exact = reference.solve(run.plan.steps[0].problem, [data, boxes])
        np.testing.assert_allclose(y, exact, atol=1e-3)
