"""JPEG frames."""

import io
import re
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

import convserve as cs
from tests.support.frames import jpeg

PHOTO = data.coffee()  # 400 by 600
FILE = jpeg(PHOTO)


def run(file, size=(400, 600), crop=None, **options):
    y = cs.prepare(cs.ops.Image("mjpeg", size, **options), tune="off")(file, crop=crop)
    return y.transpose(0, 2, 3, 1)


def by_opencv(file, flag=cv2.IMREAD_COLOR):
    return np.float32(cv2.imdecode(np.frombuffer(file, np.uint8), flag)[..., ::-1])


@pytest.mark.parametrize("options", [{}, {"subsampling": 1}, {"progressive": True}])
@pytest.mark.parametrize(("side", "reduction"), [(300, 1), (200, 2), (70, 4), (20, 8)])
def test_it_is_decoded_as_small_as_the_stage_allows(options, side, reduction):
    file = jpeg(PHOTO[:, :597], **options)
    flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{reduction}", cv2.IMREAD_COLOR)
    expected = cv2.resize(by_opencv(file, flag), (side, side))
    assert np.abs(run(file, side)[0] - expected).max() < 1


def test_crops_are_in_the_whole_pictures_pixels():
    small = by_opencv(FILE, cv2.IMREAD_REDUCED_COLOR_2)
    y = run(FILE, 20, [(40, 80, 40, 40), (200, 100, 400, 300)])
    assert np.abs(y[0] - small[40:60, 20:40]).max() < 1
    assert np.abs(y[1] - cv2.resize(small[50:, 100:], (20, 20))).max() < 1


def test_grey_and_colour_feed_each_other():
    grey = jpeg(PHOTO[..., 1])
    assert np.abs(run(grey)[0] - by_opencv(grey)).max() < 1
    expected = cv2.imdecode(np.frombuffer(FILE, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert np.abs(run(FILE, channels="grey")[0, ..., 0] - expected).max() < 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    file = jpeg(PHOTO[:40, :60], exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert np.abs(run(file, expected.shape[:2])[0] - expected).max() < 1


def test_a_webcams_frame_has_no_huffman_tables_and_may_be_padded():
    bare = FILE[: FILE.index(b"\xff\xc4")] + FILE[FILE.index(b"\xff\xda") :]
    for file in bare, bare + bytes(999), bare[:-2] + bytes(20) + bare[-2:]:
        assert np.array_equal(run(file), run(FILE))


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (FILE[: len(FILE) // 2], "damaged"),
        (FILE[:5000] + FILE[9000:], "damaged"),
        (FILE[:30], "damaged"),
        (b"\x89PNG", "not a JPEG"),
        (PHOTO, "the file's bytes"),
    ],
    ids=["cut short", "a piece missing", "no header", "a PNG", "pixels"],
)
def test_a_damaged_frame_is_refused(file, words):
    with pytest.raises(cs.Error, match=words):
        run(file)


@pytest.mark.parametrize(("side", "words"), [(65000, "the most is"), (9000, "cannot hold")])
def test_an_enormous_size_is_refused_before_memory_is_taken(side, words):
    size = side.to_bytes(2, "big") * 2
    file = re.sub(rb"(?s)(\xff\xc0...)....", lambda it: it[1] + size, FILE, count=1)
    stage = cs.prepare(cs.ops.Image("jpeg", 8000), tune="off")
    tracemalloc.start()
    try:
        with pytest.raises(cs.Error, match=words):
            stage(file)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
