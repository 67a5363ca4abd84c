"""Pictures as people save them give the same pixels, or a message that names the cause."""

import cv2
import numpy as np
import png
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

import convserve as cs
from convserve.cli.files.frames import read_frame
from convserve.cli.files.picture_reading import read_picture
from tests.cli.samples import PIXELS

COLOURS = PIXELS[:6, :8]
GREY = COLOURS[..., 0]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_a_rotated_picture_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / f"p.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(
        read_frame(tmp_path / f"p.{suffix}", cs.ops.Image("rgb", 8)), COLOURS
    )


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("palette.png", Image.fromarray(COLOURS).quantize(), COLOURS),
        ("palette.gif", Image.fromarray(COLOURS).quantize(), COLOURS),
        ("opaque.png", Image.fromarray(COLOURS).convert("RGBA"), COLOURS),
        ("cmyk.tiff", Image.fromarray(COLOURS).convert("CMYK"), COLOURS),
        ("grey.png", Image.fromarray(GREY), GREY),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("16-bit.png", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16-bit.pgm", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16-bit.tiff", Image.fromarray((GREY * np.uint16(257)).astype(">u2")), GREY),
        ("1-bit.png", Image.fromarray(GREY > 99), 255 * (GREY > 99)),
        ("clear.png", Image.new("RGBA", (8, 6), (9, 9, 9, 0)), np.full((6, 8, 3), 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_picture_gives_the_same_pixels(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    expected = np.atleast_3d(expected)
    np.testing.assert_array_equal(read_picture(tmp_path / name).pixels, expected)
    np.testing.assert_array_equal(
        read_frame(tmp_path / name, cs.ops.Image("rgb", 8)), expected + 0 * COLOURS
    )


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(tmp_path / "p.jpg", quality=98)
    np.testing.assert_allclose(read_picture(tmp_path / "p.jpg").pixels[0, 0], (200, 40, 90), atol=2)


def test_what_is_not_a_whole_picture_is_named(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "p.png")
    for content in (b"", b"<html>", (tmp_path / "p.png").read_bytes()[:90]):
        (tmp_path / "p.png").write_bytes(content)
        with pytest.raises(cs.Error, match=r"cannot read .*p\.png"):
            read_picture(tmp_path / "p.png")


DEEP = np.random.default_rng(0).integers(0, 65536, (6, 8, 4), np.uint16)


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [("png", 1), ("png", 3), ("png", 4), ("tiff", 1), ("tiff", 3), ("pgm", 1), ("ppm", 3)],
)
def test_all_16_bits_are_read(tmp_path, suffix, channels):
    path, samples = tmp_path / f"p.{suffix}", DEEP[..., :channels]
    cv2.imwrite(path, samples[..., [2, 1, 0, 3][:channels]] if channels > 1 else samples)
    pixels, bits = read_picture(path, channels)
    assert bits == 16
    np.testing.assert_array_equal(np.rint(pixels * 257), samples)


@pytest.mark.parametrize("order", "<>")
def test_16_bit_colour_tiffs_in_either_byte_order_are_turned_upright(tmp_path, order):
    turned = [(ExifTags.Base.Orientation, "H", 1, 6)]
    tifffile.imwrite(tmp_path / "p.tif", np.rot90(DEEP[..., :3]), byteorder=order, extratags=turned)
    pixels = read_picture(tmp_path / "p.tif").pixels
    np.testing.assert_array_equal(np.rint(pixels * 257), DEEP[..., :3])


def test_16_bit_transparency_is_laid_over_white(tmp_path):
    png.from_array([[1000, 65535, 1000, 0]], "LA;16").save(tmp_path / "p.png")
    assert np.rint(read_picture(tmp_path / "p.png").pixels * 257).tolist() == [[[1000], [65535]]]


@pytest.mark.parametrize(
    "numbers", [np.int32([[-7, 200, 70000]]), np.uint32([[3, 2**31]]), np.float32([[0.25, 9]])]
)
def test_32_bit_numbers_come_as_they_are_and_make_no_frame(tmp_path, numbers):
    tifffile.imwrite(tmp_path / "p.tif", numbers)
    np.testing.assert_array_equal(read_picture(tmp_path / "p.tif").pixels[..., 0], numbers)
    with pytest.raises(cs.Error, match="white could be 1, 255 or 65535"):
        read_frame(tmp_path / "p.tif", cs.ops.Image("grey", 8))


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The same with the red and blue primaries' tags swapped, so its red is sRGB's blue.
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(tmp_path, mode):
    picture = Image.fromarray(COLOURS).convert(mode, palette=Image.Palette.ADAPTIVE)
    for profile, expected in ((SRGB, COLOURS), (SWAPPED, COLOURS[..., ::-1])):
        picture.save(tmp_path / "p.png", icc_profile=profile)
        np.testing.assert_allclose(
            read_frame(tmp_path / "p.png", cs.ops.Image("rgb", 8)), expected, atol=1
        )


def test_a_colour_profile_is_applied_to_16_bits(tmp_path):
    tifffile.imwrite(tmp_path / "p.tif", DEEP[..., :3], iccprofile=SWAPPED)
    pixels = read_picture(tmp_path / "p.tif").pixels
    np.testing.assert_allclose(pixels, DEEP[..., 2::-1] / 257, atol=1.5)
    assert (pixels != np.rint(pixels)).any()


def test_a_profile_that_is_stale_is_passed_over_and_one_that_is_damaged_is_named(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "p.png", icc_profile=SWAPPED)
    np.testing.assert_array_equal(read_frame(tmp_path / "p.png", cs.ops.Image("grey", 8)), GREY)
    Image.fromarray(COLOURS).save(tmp_path / "p.png", icc_profile=SRGB[:50])
    with pytest.raises(cs.Error, match="colour profile is damaged"):
        read_picture(tmp_path / "p.png")


@pytest.mark.parametrize("suffix", ["gif", "png", "tiff", "webp"])
def test_further_frames_are_not_dropped(tmp_path, suffix):
    first, second = Image.fromarray(COLOURS), Image.fromarray(~COLOURS)
    first.save(tmp_path / f"p.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(cs.Error, match="several frames"):
        read_picture(tmp_path / f"p.{suffix}")


@pytest.mark.parametrize(("suffix", "size"), [("tiff", (4, 3)), ("mpo", (8, 6))])
def test_a_preview_is_no_further_frame(tmp_path, suffix, size):
    preview = [Image.new("L", size)]
    Image.new("L", (8, 6), 90).save(tmp_path / f"p.{suffix}", save_all=True, append_images=preview)
    assert (read_picture(tmp_path / f"p.{suffix}").pixels == 90).all()
