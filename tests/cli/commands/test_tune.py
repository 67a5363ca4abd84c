"""`convserve tune`."""

import os
import pty
import subprocess
from contextlib import suppress

import numpy as np
import onnx
import pytest

from tests.cli.samples import COMMAND
from tests.support.onnx_models import normal, parse


def test_tune_takes_the_layers_own_shape_or_asks_for_one(convserve):
    onnx.save(parse("float[n,2,6,6] x", "y = Conv(x, w)", w=normal(2, 2, 3, 3)), "m.onnx")
    np.save("w.npy", normal(2, 3, 3, 3))
    convserve("register fixed m.onnx")
    convserve("register open w.npy")
    convserve("register framed w.npy --image nv12 --size 6")
    title, times, *_ = convserve("tune fixed").splitlines()
    assert title == "Tuned fixed on cpu at x [1, 2, 6, 6]" and " ms before, " in times
    assert "after, nothing was faster" in convserve("tune fixed")
    assert convserve("tune framed").startswith("Tuned framed on cpu at input ")
    assert "pass --shape" in convserve.error("tune open")
    plans = convserve.json("tune open --shape 1x5x5x3 --shape 2,4,4,3 --layout nhwc")
    assert [plan["shapes"]["input"] for plan in plans] == [[1, 5, 5, 3], [2, 4, 4, 3]]


def test_tune_draws_a_bar_on_a_terminal(convserve):
    np.save("w.npy", normal(2, 3, 3, 3))
    convserve("register bar w.npy")
    ours, theirs = pty.openpty()
    command, screen = [*COMMAND, "tune", "bar", "--shape", "1,3,7,7"], b""
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.returncode == 0
    assert b"cpu at input [1, 3, 7, 7]" in screen and b"1/1" in screen


@pytest.mark.parametrize(
    ("format", "shape"),
    [("rgb", [48, 64, 3]), ("yuyv", [2, 48, 64, 2]), ("i420", [72, 64]), ("jpeg", [7, 9, 3])],
)
def test_a_frames_shape_is_taken_and_printed_as_it_is_sent(convserve, format, shape):
    np.save("w.npy", normal(2, 3, 3, 3))
    typed = ",".join(map(str, shape))
    convserve(f"register framed w.npy --image {format} --size 6 --tune-shape {typed}")
    assert convserve(f"tune framed --shape {typed}").startswith(
        f"Tuned framed on cpu at input {shape}"
    )
    convserve("bench framed --callers 1 --seconds 0.01")
    assert [it["shapes"]["input"] for it in convserve.json("show framed")["plans"]] == [shape]
    assert f"input {format} frames" in convserve("show framed")
