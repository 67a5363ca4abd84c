"""Bare kernels on pictures and sounds."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy import signal
from scipy.io import wavfile

TAPS = signal.firwin(101, 0.2)


def test_one_kernel_serves_grey_and_colour(convserve):
    np.save("box.npy", np.ones((5, 3)) / 15)
    convserve("register any-box box.npy --border replicate")
    colour = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    for pixels in (colour, colour[..., 0]):
        Image.fromarray(pixels).save("in.png")
        np.save("in.npy", pixels)
        wanted = cv2.blur(pixels, (3, 5), borderType=cv2.BORDER_REPLICATE)
        for source in ("in.png", "in.npy"):
            convserve(f"run any-box {source} -o out.png")
            np.testing.assert_array_equal(Image.open("out.png"), wanted)
        convserve("run any-box in.npy -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), wanted, strict=True)
    assert "filter" in convserve("show any-box")


@pytest.mark.parametrize(
    ("encoding", "form", "channels"),
    [("PCM_16", "WAV", 1), ("PCM_24", "WAVEX", 6), ("FLOAT", "WAV", 2), ("PCM_U8", "WAV", 2)],
)
def test_a_sound_keeps_its_rate_depth_and_channels(convserve, encoding, form, channels):
    np.save("taps.npy", TAPS)
    convserve("register low-pass taps.npy --border zeros")
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (3000, channels))
    soundfile.write("in.WAV", samples, 22050, encoding, format=form)
    convserve("run low-pass in.WAV -o out.wav")
    info = soundfile.info("out.wav")
    assert (info.samplerate, info.subtype, info.channels, convserve.notes) == (
        22050,
        encoding,
        channels,
        "",
    )
    wanted = signal.oaconvolve(soundfile.read("in.WAV", always_2d=True)[0], TAPS[:, None], "same")
    step = {"PCM_16": 2**-15, "PCM_U8": 2**-7}.get(encoding, 1e-6)
    np.testing.assert_allclose(soundfile.read("out.wav", always_2d=True)[0], wanted, atol=step)


def test_a_sound_that_is_too_loud_is_clipped_and_says_so(convserve):
    np.save("gain.npy", [4.0])
    convserve("register gain gain.npy")
    wavfile.write("in.wav", 8000, np.int16([100, 20000, -20000]))
    convserve("run gain in.wav -o out.wav")
    assert "clipped" in convserve.notes
    assert wavfile.read("out.wav")[1].tolist() == [400, 32767, -32768]


def test_refusals_name_their_cause(convserve):
    np.save("taps.npy", TAPS)
    convserve("register low-pass taps.npy --border zeros")
    Path("text.wav").write_text("not a sound")
    wavfile.write("empty.wav", 8000, np.int16([]))
    Image.new("L", (8, 8)).save("in.png")
    assert "cannot read 'text.wav'" in convserve.error("run low-pass text.wav")
    assert "no samples" in convserve.error("run low-pass empty.wav")
    assert "sample rate" in convserve.error("run low-pass taps.npy -o out.wav")
    assert "rows or down its columns" in convserve.error("run low-pass in.png")
    assert "--stride" in convserve.error("register other taps.npy --border zeros --stride 2")
    assert "a row or a column" in convserve.error("register other taps.npy --padding same")
