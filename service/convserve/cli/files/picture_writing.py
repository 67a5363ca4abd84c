"""Results as picture files, keeping as much of them as a picture can hold."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import png
from PIL import Image, ImageDraw, ImageFont

from convserve.checks import Array
from convserve.cli.files.access import handling
from convserve.cli.files.picture_reading import LEVELS_16, Picture, as_bytes, as_image
from convserve.errors import invalid

Range = tuple[float, float]  # the values that become black and white

_PIXELS: Range = (0, 255)
_DEEP_FORMATS = ("PNG", "PPM", "TIFF")
_SLIGHT_OVERSHOOT = 0.25  # what clipping takes away, as a share of what it leaves
_NEARLY_BLACK = 8
_JPEG_QUALITY = 95  # OpenCV's; Pillow's 75 blurs what a filter has sharpened
_GAP = 8
_CAPTION = 26


def is_picture(path: Path) -> bool:
    return _format(path) in Image.SAVE


def _format(path: Path) -> str | None:
    return Image.registered_extensions().get(path.suffix.lower())


def write_result(
    path: Path, result: Array, sources: Sequence[Picture], stretch: bool | None
) -> list[str]:
    """Writes an NCHW result at the depth of the pictures that it came from, and returns notes.

    A batch, or channels that are not colours, become a sheet. `stretch` is None to let the
    values decide.
    """
    images = result if result.shape[1] in (1, 3) else result.reshape(-1, 1, *result.shape[2:])
    images = images.transpose(0, 2, 3, 1)
    bits = max((source.bits for source in sources), default=8)
    alone = len(images) == 1
    if bits == 32 and alone and images.shape[3] == 1 and _format(path) == "TIFF" and not stretch:
        write_picture(path, as_image(images[0]))
        return []
    notes = []
    low, high = _range_to_show(result, sources, stretch)
    if (low, high) != _PIXELS:
        images = (images.astype(np.float64) - low) * (255 / (high - low))
        if not stretch:
            notes.append(
                f"the result was stretched, so that {low:.5g} is black and {high:.5g} is white. "
                "--no-stretch clips it to 0 to 255; a .npy file keeps the values."
            )
    if bits == 16 and alone and _format(path) in _DEEP_FORMATS:
        _write_16_bits(path, images[0])
        return notes
    tiles = [as_image(as_bytes(pixels)) for pixels in images]
    write_picture(path, tiles[0] if alone else sheet(tiles))
    if bits > 8:
        notes.append(f"this picture has 8 bits and the input had {bits}; a .npy file keeps them.")
    return notes


def _range_to_show(result: Array, sources: Sequence[Picture], stretch: bool | None) -> Range:
    values = result[np.isfinite(result)]
    if stretch is False or not values.any():
        return _PIXELS
    low, high = float(values.min()), float(values.max())
    if not stretch:
        # A dark picture may well give a dark result.
        brightest = max((float(source.pixels.max()) for source in sources), default=255)
        dark = high <= min(_NEARLY_BLACK, brightest / _NEARLY_BLACK)
        if not dark and _nearly_within(values, 255):
            return _PIXELS
        if dark and high > _NEARLY_BLACK / 255 and _nearly_within(values, 1):
            return 0, 1
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _nearly_within(values: Array, white: float) -> bool:
    """Whether 0 to `white` holds all but an overshoot, such as sharpening leaves at edges."""
    kept = np.clip(values, 0, white)
    lost = np.abs(values - kept).sum(dtype=np.float64)
    return bool(lost <= _SLIGHT_OVERSHOOT * kept.sum(dtype=np.float64))


def _write_16_bits(path: Path, pixels: Array) -> None:
    samples = np.rint(np.clip(np.nan_to_num(pixels), 0, 255) * LEVELS_16).astype(np.uint16)
    height, width, channels = samples.shape
    if channels == 1:
        write_picture(path, as_image(samples))
    elif _format(path) == "PNG":  # Pillow writes no 16-bit colour
        rows = (row.astype(">u2").tobytes() for row in samples)
        with handling("write", path), path.open("wb") as file:
            png.Writer(width, height, greyscale=False, bitdepth=16).write_packed(file, rows)
    else:
        raise invalid("--out", str(path), "a .png or .npy file, which can hold 16-bit colour")


def write_picture(path: Path, picture: Image.Image) -> None:
    """Encodes first, so that a format which refuses the picture leaves the old file whole."""
    encoded = io.BytesIO()
    encoded.name = path.name  # some formats tell their variants by the suffix
    quality = {"quality": _JPEG_QUALITY} if _format(path) == "JPEG" else {}
    with handling("write", path):
        picture.save(encoded, _format(path), **quality)
        path.write_bytes(encoded.getbuffer())


def sheet(tiles: Sequence[Image.Image], captions: Sequence[str] = ()) -> Image.Image:
    """Pictures of one size side by side, in a grid that is about square."""
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP + _CAPTION * bool(captions)
    page = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "#20242b")
    for index, tile in enumerate(tiles):
        x, y = _GAP + index % columns * width, _GAP + index // columns * height
        page.paste(tile, (x, y))
        if captions:
            font = ImageFont.load_default(16)
            ImageDraw.Draw(page).text((x, y + tile.height + 5), captions[index], "white", font)
    return page
