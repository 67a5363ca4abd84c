"""Picture files as arrays: upright, in sRGB, and with all the bits that the file has."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageFile, ImageOps, TiffImagePlugin

from convserve.checks import Array
from convserve.cli.files.access import handling
from convserve.errors import InvalidArgument, invalid, shown

LEVELS_16 = 257  # 16-bit levels in an 8-bit one
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601, as Pillow makes grey

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PROFILE_MODES = {"GRAY": "L", "RGB": "RGB", "CMYK": "CMYK"}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")  # Pillow's names for the samples in a file


class Picture(NamedTuple):
    pixels: Array  # [height, width, channels], from 0 to 255 unless `bits` is 32
    bits: int  # 8; 16, with the rest as fractions; or 32 for numbers that have no fixed range


def read_picture(path: Path, channels: int | None = None) -> Picture:
    """As grey, RGB or RGBA. By default grey stays grey.

    Where there is no alpha channel to keep it, transparency is laid over white.
    """
    if channels is not None and channels not in _MODES:
        raise invalid("the layer's number of channels", channels, "1, 3 or 4 for a picture")
    _check_one_frame(path)
    with _opened(path) as file:
        samples, profile = _sample_format(file), file.info.get("icc_profile")
        grey = Image.getmodebase(file.mode) == "L" or samples.startswith("LA")
        count = channels or (1 if grey else 3)
        if file.mode.startswith("I;16") or (file.mode, file.format) == ("I", "PPM"):
            deep = np.atleast_3d(np.asarray(_upright(file), np.float32)) / LEVELS_16
        elif file.mode in ("I", "F"):
            numbers = np.atleast_3d(np.asarray(_upright(file)))
            numbers = numbers.view(np.uint32) if samples == "I;32N" else numbers
            return Picture(_with_channels(numbers.astype(np.float32), count), 32)
        elif _DEEP_COLOUR.fullmatch(samples):
            deep = _deep_colour(path, samples) * np.float32(255 / _white(file))
        else:
            picture = _in_srgb(_upright(file), profile)
            if picture.has_transparency_data and count != 4:
                white = Image.new("RGBA", picture.size, "white")
                picture = Image.alpha_composite(white, picture.convert("RGBA"))
            return Picture(np.atleast_3d(np.asarray(picture.convert(_MODES[count]))), 8)
        if profile:
            # Pillow applies a profile at 8 bits. The change that it makes is added to the 16.
            coarse = as_bytes(deep)
            deep += np.atleast_3d(np.asarray(_in_srgb(as_image(coarse), profile), np.float32))
            deep -= coarse
        return Picture(_with_channels(deep, count), 16)


def read_bytes(path: Path, channels: int) -> Array:
    """As uint8, which is what an image stage takes."""
    picture = read_picture(path, channels)
    if picture.bits == 32:
        raise InvalidArgument(
            f"{shown(str(path))} holds signed or 32-bit numbers, whose white could be 1, 255 or "
            "65535, and 8-bit pixels are needed. Save it with 8 or 16 bits."
        )
    return as_bytes(picture.pixels)


def as_bytes(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(np.clip(np.nan_to_num(pixels), 0, 255)), np.uint8)


def as_image(pixels: Array) -> Image.Image:
    """From [height, width, channels]."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    faults = Image.DecompressionBombError, ImageCms.PyCMSError
    with handling("read", path, *faults), Image.open(path) as file:
        yield file


def _check_one_frame(path: Path) -> None:
    """A preview, a phone's gain map and a painting's layers are no further frames."""
    with _opened(path) as file:
        if getattr(file, "is_animated", False) and file.format not in ("MPO", "PSD"):
            size = file.size
            file.seek(1)
            if file.size == size:
                raise ValueError(
                    "it has several frames; save one, or all as a batch in a .npy file"
                )


def _upright(file: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(file)


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)


def _white(file: ImageFile.ImageFile) -> int:
    """The largest sample of a deep picture. Only a PPM file names its own."""
    tile = file.tile[0]
    return int(_arguments(tile)[1]) if tile.codec_name == "ppm" else 65535


def _sample_format(file: ImageFile.ImageFile) -> str:
    """How the file stores a pixel, which for deep colour is more than Pillow's mode says."""
    if isinstance(file, TiffImagePlugin.TiffImageFile) and len(file.getbands()) > 1:
        planar = file.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
        if planar and 16 in file.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ()):
            raise ValueError("Pillow misreads 16-bit colours in separate planes; interleave them")
    if file.format not in ("PNG", "PPM", "TIFF") or not file.tile:
        return file.mode
    if file.mode == "RGB" and file.tile[0].codec_name == "ppm" and _white(file) > 255:
        return "RGB;16B"
    return str(_arguments(file.tile[0])[0])


def _deep_colour(path: Path, samples: str) -> Array:
    """Pillow keeps a 16-bit colour's high byte. Told the wrong byte order, it keeps the low."""

    def decoded(told: str) -> Array:
        with _opened(path) as file:
            file.tile = [
                tile._replace(codec_name="raw", args=told)
                if tile.codec_name == "ppm"
                else tile._replace(args=(told, *_arguments(tile)[1:]))
                for tile in file.tile
            ]
            return np.asarray(_upright(file), np.float32)

    if samples == "LA;16B":  # grey and alpha, whose four bytes pass for 8-bit RGBA
        both = decoded("RGBA")
        return np.asarray(256 * both[..., ::2] + both[..., 1::2])
    little = samples[-1] == "L" or (samples[-1], sys.byteorder) == ("N", "little")
    return np.asarray(256 * decoded(samples) + decoded(samples[:-1] + ("B" if little else "L")))


def _in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if not profile:
        return picture
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    except OSError:
        raise ValueError("its colour profile is damaged; save it without one") from None
    mode = "CMYK" if picture.mode == "CMYK" else "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if _PROFILE_MODES.get(source.profile.xcolor_space.strip()) != mode:
        return picture  # left over from before a conversion, and not about these pixels
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    colours = (picture if alpha is None else picture.convert("RGBA")).convert(mode)
    srgb = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    result = srgb.apply(colours).convert("L" if mode == "L" else "RGB")
    if alpha is not None:
        result.putalpha(alpha)
    return result


def _with_channels(pixels: Array, count: int) -> Array:
    """What Pillow's `convert` does, for pixels that it would cut to 8 bits."""
    has_alpha = pixels.shape[2] in (2, 4)
    colours = pixels[..., :-1] if has_alpha else pixels
    alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], 255)
    if has_alpha and count != 4:
        colours = colours * (alpha / 255) + (255 - alpha)
    if count == 1:
        return colours if colours.shape[2] == 1 else colours @ LUMA[:, np.newaxis]
    colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    return np.concatenate([colours, alpha], axis=-1) if count == 4 else colours
