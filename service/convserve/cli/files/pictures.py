"""Picture files as arrays of 0 to 255, and results as pictures."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from convserve.checks import Array
from convserve.cli.files.arrays import handling
from convserve.errors import invalid

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_GAP = 8
_CAPTION = 26
# BT.601 in limited range: rows give Y, U and V.
_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255


def read_picture(path: Path, channels: int | None = None) -> Array:
    """Upright, as [height, width, channels]: grey, RGB or RGBA. By default grey stays grey.

    Where there is no alpha channel to keep it, transparency is laid over white.
    """
    if channels is not None and channels not in _MODES:
        raise invalid("the layer's number of channels", channels, "1, 3 or 4 for a picture")
    with handling("read", path, Image.DecompressionBombError), Image.open(path) as opened:
        picture = ImageOps.exif_transpose(opened)
        count = channels or (1 if Image.getmodebase(picture.mode) == "L" else 3)
        if picture.mode.startswith(("I", "F")):
            # Pillow would clip these to 255 rather than scale them.
            grey = np.asarray(picture, np.float32) / (1 if picture.mode == "F" else 257)
            return np.stack([grey, grey, grey, np.full_like(grey, 255)][:count], axis=-1)
        if picture.has_transparency_data and count != 4:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return np.atleast_3d(np.asarray(picture.convert(_MODES[count])))


def as_bytes(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(np.clip(np.nan_to_num(pixels), 0, 255)), np.uint8)


def read_frame(path: Path, format: str) -> Array:
    """As a decoder would give it to an image stage."""
    pixels = as_bytes(read_picture(path, 1 if format == "grey" else 3))
    if format == "nv12":
        return _nv12(pixels)
    return pixels[..., 0] if format == "grey" else pixels[..., :: -1 if format == "bgr" else 1]


def _nv12(rgb: Array) -> Array:
    height, width = (length + length % 2 for length in rgb.shape[:2])
    even = np.pad(rgb, ((0, height - rgb.shape[0]), (0, width - rgb.shape[1]), (0, 0)), "edge")
    yuv = even @ _YUV.T.astype(np.float32) + np.array([16, 128, 128], np.float32)
    colour = yuv[..., 1:].reshape(height // 2, 2, width // 2, 2, 2).mean((1, 3))
    return as_bytes(np.concatenate([yuv[..., 0], colour.reshape(height // 2, width)]))


def is_picture(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in Image.SAVE


def as_picture(planes: Array) -> Image.Image:
    """From [channels, height, width], with 1, 3 or 4 channels."""
    pixels = as_bytes(planes)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))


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


def result_picture(result: Array, stretch: bool) -> Image.Image:
    """From NCHW. A batch, or channels that are not colours, become a sheet."""
    if stretch:
        finite = result[np.isfinite(result)].astype(np.float64)
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        result = (result - low) * (255 / ((high - low) or 1))
    images = result if result.shape[1] in (1, 3) else result.reshape(-1, 1, *result.shape[2:])
    tiles = [as_picture(planes) for planes in images]
    return tiles[0] if len(tiles) == 1 else sheet(tiles)


def write_picture(path: Path, picture: Image.Image) -> None:
    with handling("write", path):
        picture.save(path)
