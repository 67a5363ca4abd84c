"""Between a frame's shape as callers hold it and the image stage's [batch, rows, pitch] bytes."""

from collections.abc import Sequence

from convserve.checks import Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.tensors import ceil_div
from convserve.ops.frame_mapping import FrameMapping
from convserve.ops.image import Image

_MOST_CHANNELS = 4
_REDUCTIONS = (8, 4, 2)


def stored_shape(given: Shape, stage: Image, pitched: bool = False) -> Shape:
    """A frame is [height, width, bytes in a pixel], or [rows, width] if a pixel is one byte.

    A `pitched` one is [rows, row pitch] in any format. Either may have a batch axis in front.
    """
    shape, pixel, format = given, stage.pixels.pixel_bytes, stage.format
    narrow = len(given) == 3 and 0 < given[-1] <= _MOST_CHANNELS
    # Two bytes a pixel come as rows from FFmpeg and V4L2, and with a third axis from OpenCV.
    as_rows = pitched or pixel == 1 or (pixel == 2 and len(given) < 4 and not narrow)
    if not as_rows:
        if len(given) not in (3, 4) or given[-1] != pixel or 0 in given:
            raise invalid("frame shape", given, f"[height, width, {pixel}] for {format}")
        shape = *given[:-2], given[-2] * pixel
    elif narrow and not pitched:
        raise _two_readings(given, format)
    if len(shape) not in (2, 3) or 0 in shape:
        raise invalid("frame shape", given, f"[rows, bytes in a row] for {format}")
    return (1, *shape)[-3:]


def shape_to_tune(given: Shape, stage: Image) -> Shape:
    """As `stored_shape`, where nothing says whether rows are padded. A JPEG's is its picture's."""
    if stage.format == "jpeg":
        if len(given) < 2 or given[2:] not in ((), (1,), (3,)):
            raise invalid("a JPEG's shape", given, "[height, width] of its picture")
        step = jpeg_reduction([stage.mapping((given[0], given[1]))], stage)
        height, width = reduced((given[0], given[1]), step)
        return 1, height, width * stage.pixels.pixel_bytes
    pitched = len(given) == 2 or (len(given) == 3 and given[-1] > _MOST_CHANNELS)
    shape = stored_shape(given, stage, pitched)
    stage.frame_size(shape, max(shape[2] // stage.pixels.pixel_bytes & ~1, 1))
    return shape


def sent_shape(stored: Shape, stage: Image) -> Shape:
    """The plainest shape that a caller may have sent. A JPEG's is that of its decoded pixels."""
    (batch, rows, pitch), pixel = stored, stage.pixels.pixel_bytes
    row = (pitch // pixel, pixel) if pixel > 1 and pitch % pixel == 0 else (pitch,)
    return (batch, rows, *row)[batch == 1 :]


def jpeg_reduction(mappings: Sequence[FrameMapping], stage: Image) -> int:
    """How many times smaller a JPEG may be decoded, so that no crop has to grow again.

    Decoding smaller smooths less well than antialiasing does, so that is left a factor of two.
    """
    shrink = min(
        min(it.source.width / it.target.width, it.source.height / it.target.height)
        for it in mappings
    )
    return next((it for it in _REDUCTIONS if it * (1 + stage.antialias) <= shrink), 1)


def reduced(size: Pair, reduction: int) -> Pair:
    return ceil_div(size[0], reduction), ceil_div(size[1], reduction)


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
