"""A result keeps in a picture what a picture can hold of it."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture
def filtered(convserve):
    def run(kernel, pixels, out="out.png", flags="", source="in.png"):
        np.save("w.npy", np.atleast_2d(kernel))
        cv2.imwrite(source, pixels)
        groups = np.atleast_3d(pixels).shape[2]
        convserve(
            f"register m w.npy --replace --groups {groups} --padding same --padding-mode reflect"
        )
        convserve(f"run m {source} -o {out} {flags}")
        return cv2.imread(out, cv2.IMREAD_UNCHANGED)

    return run


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        (-1, [255, 170, 0]),
        (1 / 255, [50, 100, 200]),
        (1 / 100000, [0, 85, 255]),
        (1 / 40, [0, 85, 255]),
        (9, [0, 85, 255]),
    ],
)
def test_what_clipping_would_lose_is_stretched_with_a_note(convserve, filtered, gain, expected):
    assert filtered(gain, np.uint8([[50, 100, 200]])).tolist() == [expected]
    assert "was stretched" in convserve.notes


def test_edges_of_both_signs_are_stretched_unless_told_not_to(convserve, filtered):
    sobel, photo = np.outer([1, 2, 1], [-1, 0, 1]), data.camera()
    slopes = cv2.filter2D(photo, cv2.CV_32F, sobel)
    stretched = cv2.normalize(slopes, None, 0, 255, cv2.NORM_MINMAX)
    np.testing.assert_allclose(filtered(sobel, photo), stretched, atol=0.51)
    clipped = filtered(sobel, photo, flags="--no-stretch")
    np.testing.assert_array_equal(clipped, cv2.filter2D(photo, -1, sobel))
    assert not convserve.notes


@pytest.mark.parametrize("photo", ["camera", "coffee", "astronaut", "text"])
def test_sharpening_saturates_as_in_opencv(convserve, filtered, photo):
    sharpen, pixels = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]), getattr(data, photo)()
    np.testing.assert_array_equal(filtered(sharpen, pixels), cv2.filter2D(pixels, -1, sharpen))
    assert not convserve.notes


@pytest.mark.parametrize("levels", [np.uint8([[0, 1, 2]]), np.uint16([[0, 9, 200]])], ids=str)
def test_a_dark_picture_stays_as_dark(filtered, levels):
    np.testing.assert_array_equal(filtered(1, levels), levels, strict=True)


@pytest.mark.parametrize(("out", "channels"), [("png", 1), ("png", 3), ("tiff", 1), ("pgm", 1)])
def test_16_bits_in_give_16_bits_out(convserve, filtered, out, channels):
    samples = np.random.default_rng(0).integers(0, 65536, (9, 7, channels), np.uint16).squeeze()
    np.testing.assert_array_equal(filtered(1, samples, f"out.{out}"), samples, strict=True)
    assert not convserve.notes


def test_depth_is_never_lost_in_silence(convserve, filtered):
    filtered(1, np.full((4, 4, 3), 30000, np.uint16), "out.jpg")
    assert "has 8 bits and the input had 16" in convserve.notes
    assert "can hold 16-bit colour" in convserve.error("run m in.png -o out.tiff")
    numbers = np.float32([[-0.5, 1e6]])
    np.testing.assert_array_equal(filtered(2, numbers, "out.tiff", source="in.tiff"), 2 * numbers)


def test_a_format_that_refuses_the_picture_leaves_the_old_file(convserve, filtered):
    filtered(1, np.zeros((2, 2, 3), np.uint8))
    Image.new("1", (2, 2)).save("old.xbm")
    old = Path("old.xbm").read_bytes()
    assert "cannot write 'old.xbm'" in convserve.error("run m in.png -o old.xbm")
    assert Path("old.xbm").read_bytes() == old
