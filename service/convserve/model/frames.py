"""Frames as callers hold them, seen as the image stage's [batch, rows, pitch] bytes."""

import numpy as np

from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.problems.frame import PIXEL_BYTES

_MOST_CHANNELS = 4


def frame_bytes(frame: Array, format: str, width: int | None = None) -> tuple[Array, int]:
    """The frames' bytes, and their width in pixels.

    Without `width`, a frame is [height, width, 3] for rgb and bgr, [height, width] for grey and
    [height * 3 / 2, width] for nv12. With it, a frame is [rows, pitch] in any format, and only
    the first `width` pixels of a row count. Either may have a batch axis in front.
    """
    if frame.dtype != np.uint8:
        raise invalid("frame dtype", str(frame.dtype), "uint8")
    given, pixel = frame.shape, PIXEL_BYTES[format]
    if width is None and pixel > 1:
        if frame.ndim not in (3, 4) or given[-1] != pixel or not frame.size:
            raise invalid("frame shape", given, f"[height, width, {pixel}] for {format}")
        frame = frame.reshape(*given[:-2], -1)
    elif width is None and frame.ndim == 3 and 0 < given[-1] <= _MOST_CHANNELS:
        raise _two_readings(given, format)
    if frame.ndim not in (2, 3) or not frame.size:
        raise invalid("frame shape", given, f"[rows, bytes in a row] for {format}")
    frames = frame.reshape(-1, *frame.shape[-2:])
    return frames, frames.shape[2] // pixel if width is None else width


def _two_readings(shape: Shape, format: str) -> InvalidArgument:
    first, second, last = shape
    if last == 1:
        one_frame = "one frame with a channel axis (drop that axis: frame[..., 0])"
    else:
        one_frame = f"one frame with {last} channels (convert it to {format})"
    return InvalidArgument(
        f"frame shape is {list(shape)}, but {format} frames have two axes. It could be "
        f"{one_frame}, or {first} frames of {second} rows and {last} "
        f"{'column' if last == 1 else 'columns'} (pass frame_width={last})."
    )
