"""examples/video.py, through real FFmpeg."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convserve as cs
from tests.support.detectors import SCENE, SIZE, detector, predictions
from tests.support.server import PATIENCE
from tests.support.tools import require

EXAMPLE = Path(__file__).parents[2] / "examples/video.py"


def ffmpeg(*words):
    command = require("ffmpeg"), "-v", "error", *words
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.fixture
def example(server, tmp_path):
    stage = cs.ops.Image("yuv420p", SIZE, fit="letterbox")
    with server.client() as client:
        client.register("video", detector(predictions("yolov8", SCENE), image=stage))
    ffmpeg("-f", "lavfi", "-i", "color=navy:320x200", "-frames:v", "12", tmp_path / "in.mp4")

    def run(*words):
        command = sys.executable, EXAMPLE, *words, "--server", server.address
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
        )

    return run


@pytest.mark.parametrize("flags", [[], ["--live"]])
def test_a_video_comes_out_with_its_boxes(example, tmp_path, flags):
    done = example("video", "in.mp4", "out.mp4", *flags)
    assert done.returncode == 0 and done.stdout.endswith("frame 11: cat, bee\n"), done.stderr
    pixels = ffmpeg("-i", tmp_path / "out.mp4", "-f", "rawvideo", "-pix_fmt", "gray", "-")
    bright = np.frombuffer(pixels, np.uint8).reshape(12, 200, 320) > 128
    assert bright[:, 63:82, 60].all() and bright[:, 82, 61:104].all() and not bright[:, 86:].any()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("video absent.mp4 out.mp4", "absent.mp4"),
        ("absent in.mp4 out.mp4", "no layer named"),
        ("video in.mp4 in.mp4", "exists"),
    ],
)
def test_a_mistake_is_named(example, words, message):
    done = example(*words.split())
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
