"""A picture file as a camera or a decoder would give it to an image stage."""

import io
from pathlib import Path

import numpy as np
from PIL import Image as Picture

from convserve.checks import Array, Shape
from convserve.cli.files.picture_reading import as_bytes, read_bytes
from convserve.errors import invalid
from convserve.ir.pixel_formats import Conversion
from convserve.ops.image import Image


def read_frame(path: Path, stage: Image) -> Array:
    """Even a JPEG file is read and encoded again, so that its colour profile is applied."""
    if stage.format == "grey":
        return read_bytes(path, 1)[..., 0]
    rgb, pixels = read_bytes(path, 3), stage.pixels
    if stage.format == "jpeg":
        return _jpeg(Picture.fromarray(rgb), quality=100, subsampling=0)
    if not pixels.is_yuv:
        frame = np.full((*rgb.shape[:2], pixels.pixel_bytes), 255, np.uint8)
        frame[..., pixels.offsets] = rgb
        return frame
    rgb = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
    height, width, _ = rgb.shape
    y, u, v = _yuv(rgb, stage.conversion(height))
    tall = 2 if pixels.is_planar else 1
    u, v = (it.reshape(height // tall, tall, width // 2, 2).mean((1, 3)) for it in (u, v))
    if pixels.family == "i420":
        return as_bytes(np.concatenate([y, u, v], None).reshape(-1, width))
    if pixels.family == "nv12":
        chroma = np.stack((v, u) if pixels.offsets[1] else (u, v), -1)
        return as_bytes(np.concatenate([y, chroma.reshape(-1, width)]))
    chroma = np.stack([u, v], -1).reshape(height, width)
    return as_bytes(np.stack((chroma, y) if pixels.offsets[0] else (y, chroma), -1))


def sample_jpeg(shape: Shape) -> Array:
    """Smooth noise, which takes about as many bytes as a camera's picture."""
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or max(shape) > 16384:
        raise invalid("--shape", shape, "the picture's height and width, each at most 16384")
    coarse = np.random.default_rng(0).integers(0, 256, (shape[0] // 8 + 1, shape[1] // 8 + 1, 3))
    return _jpeg(Picture.fromarray(coarse.astype(np.uint8)).resize((shape[1], shape[0])))


def _jpeg(picture: Picture.Image, **options: int) -> Array:
    picture.save(file := io.BytesIO(), "JPEG", **options)
    return np.frombuffer(file.getvalue(), np.uint8)


def _yuv(rgb: Array, it: Conversion) -> Array:
    """[3, height, width]: the inverse of the stage's conversion."""
    matrix = np.array([[it.gain, 0, it.rv], [it.gain, it.gu, it.gv], [it.gain, it.bu, 0]])
    yuv = np.tensordot(np.linalg.inv(matrix).astype(np.float32), rgb, (1, 2))
    return yuv + np.array([it.black, 128, 128], np.float32).reshape(3, 1, 1)
