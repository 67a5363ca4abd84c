"""Detections drawn on their picture."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convserve.checks import Array
from convserve.cli.terminal import printable
from convserve.model.detections import Detection

_GOLDEN_RATIO = 0.618  # steps round the colour wheel that keep neighbouring classes apart
_VISIBLE = 0.5  # a keypoint's score
_LONGEST_LABEL = 60


def drawn(rgb: Array, found: Sequence[Detection]) -> Image.Image:
    pixels = rgb.copy()
    for it in found:
        if (mask := it.mask) is not None:
            mask = mask[: len(rgb), : rgb.shape[1]]  # a YUV frame was padded to an even size
            pixels[mask] = pixels[mask] // 2 + np.array(_colour(it), np.uint8) // 2
    picture = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font = ImageFont.load_default(max(10, 6 * width))
    for it in reversed(found):  # the best on top
        corners = [(x, y) for x, y in it.corners.clip(-1e6, 1e6).tolist()]
        pen.line([*corners, *corners[:2]], _colour(it), width, "curve")
        for x, y, *score in () if it.keypoints is None else it.keypoints.tolist():
            if min(score, default=1) >= _VISIBLE and np.isfinite(x + y):
                pen.circle((x, y), 2 * width, _colour(it), "white")
        text = f"{printable(it.label[:_LONGEST_LABEL])} {it.score:.0%}"
        _, _, length, height = pen.textbbox((0, 0), text, font)
        left = max(0, min(corners[0][0], picture.width - length))
        top = max(0, corners[0][1] - height)
        pen.rectangle((left, top, left + length, top + height), _colour(it))
        pen.text((left, top), text, "black", font)
    return picture


def _colour(it: Detection) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in hsv_to_rgb(it.class_id * _GOLDEN_RATIO % 1, 0.7, 1))
