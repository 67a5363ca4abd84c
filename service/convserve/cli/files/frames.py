"""A picture file as a decoder would give it to an image stage."""

from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.picture_reading import as_bytes, read_bytes

# BT.601 in limited range: rows give Y, U and V.
_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255


def read_frame(path: Path, format: str) -> Array:
    pixels = read_bytes(path, 1 if format == "grey" else 3)
    if format == "nv12":
        return _nv12(pixels)
    return pixels[..., 0] if format == "grey" else pixels[..., :: -1 if format == "bgr" else 1]


def _nv12(rgb: Array) -> Array:
    height, width = (length + length % 2 for length in rgb.shape[:2])
    even = np.pad(rgb, ((0, height - rgb.shape[0]), (0, width - rgb.shape[1]), (0, 0)), "edge")
    yuv = even @ _YUV.T.astype(np.float32) + np.array([16, 128, 128], np.float32)
    colour = yuv[..., 1:].reshape(height // 2, 2, width // 2, 2, 2).mean((1, 3))
    return as_bytes(np.concatenate([yuv[..., 0], colour.reshape(height // 2, width)]))
