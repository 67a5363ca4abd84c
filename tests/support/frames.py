"""Frames in every format, made by OpenCV."""

import io

import cv2
import numpy as np
from PIL import Image

RAW_FORMATS = ["rgb", "bgr", "rgba", "bgra", "grey", "nv12", "nv21", "i420", "yuyv", "uyvy"]


def encode(rgb, format):
    """The frame as a decoder gives it, and OpenCV's RGB of that frame."""
    name = "GRAY" if format == "grey" else format.upper()
    if format == "rgb":
        return rgb, rgb
    if format in ("nv12", "nv21"):
        height, width, _ = rgb.shape
        planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        chroma = planar[height:].reshape(2, -1)[:: 1 if format == "nv12" else -1]
        frame = np.vstack([planar[:height], chroma.T.reshape(-1, width)])
    else:
        yuv = "YUV_" if format in ("i420", "yuyv", "uyvy") else ""
        frame = cv2.cvtColor(rgb, getattr(cv2, f"COLOR_RGB2{yuv}{name}"))
    back = getattr(cv2, f"COLOR_YUV2RGB_{name}", None) or getattr(cv2, f"COLOR_{name}2RGB")
    return frame, cv2.cvtColor(frame, back)


def padded(frame, format, spare_bytes, spare_rows):
    """As a hardware decoder leaves it: [rows, pitch], with white after each row and plane."""
    rows = frame.reshape(len(frame), -1)
    planes, height = [(rows, 1, 1)], len(rows) // 3 * 2
    if format == "i420":
        planes = [
            (rows[:height], 1, 1),
            *((it, 2, 2) for it in rows[height:].reshape(2, height // 2, -1)),
        ]
    elif format in ("nv12", "nv21"):
        planes = [(rows[:height], 1, 1), (rows[height:], 2, 1)]
    grown = [
        np.pad(it, [(0, spare_rows // down), (0, spare_bytes // across)], constant_values=255)
        for it, down, across in planes
    ]
    return np.concatenate(grown, None).reshape(-1, rows.shape[1] + spare_bytes)


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()
