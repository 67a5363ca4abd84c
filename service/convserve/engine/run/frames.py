"""A caller's frame, as the image stage's kernels take it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, Pair
from convserve.engine.run.jpeg import Jpeg
from convserve.errors import InvalidArgument, invalid
from convserve.model.frames import jpeg_reduction, stored_shape
from convserve.ops.frame_mapping import Box, Crops, FrameMapping, checked_crops
from convserve.ops.image import Image

_Boxes = tuple[Box | None, ...]
_Mappings = tuple[FrameMapping, ...]


class StagedFrame(NamedTuple):
    pixels: Array  # [batch, rows, pitch]
    words: Array  # a row for each image that the stage makes
    mapping: FrameMapping | list[FrameMapping]


def stage_frame(
    stage: Image,
    frame: ArrayLike | Jpeg,
    crop: Crops | None = None,
    width: int | None = None,
    height: int | None = None,
) -> StagedFrame:
    """It decodes a JPEG, which takes milliseconds."""
    crops = None if crop is None else checked_crops(crop)
    boxes = tuple(crops) if isinstance(crops, list) else (crops,)
    if stage.format == "jpeg":
        if width is not None or height is not None:
            raise InvalidArgument(
                "a JPEG has its own size; leave out frame_width and frame_height."
            )
        pixels, mappings, words = _decoded(
            stage, frame if isinstance(frame, Jpeg) else Jpeg(frame), boxes
        )
    else:
        assert not isinstance(frame, Jpeg)
        frame = checks.numbers("frame", frame)
        if frame.dtype != np.uint8:
            raise invalid("frame dtype", str(frame.dtype), "uint8")
        pixels = frame.reshape(stored_shape(frame.shape, stage, pitched=width is not None))
        size = stage.frame_size(pixels.shape, width, height)
        mappings, words = _placed(stage, size, boxes, size)
    if not isinstance(crops, list):
        return StagedFrame(pixels, words.repeat(len(pixels), 0), mappings[0])
    if len(pixels) > 1:
        raise invalid("the number of frames", len(pixels), "1, since crop is a list")
    return StagedFrame(pixels, words, list(mappings))


def _decoded(stage: Image, jpeg: Jpeg, boxes: _Boxes) -> tuple[Array, _Mappings, Array]:
    orientation, size = jpeg.upright()
    mappings, _ = _placed(stage, size, boxes, size)
    pixels = jpeg.decode(jpeg_reduction(mappings, stage), stage.channels == "grey", orientation)
    _, words = _placed(stage, size, boxes, (pixels.shape[0], pixels.shape[1]))
    return pixels.reshape(1, len(pixels), -1), mappings, words


@lru_cache(maxsize=16)  # a camera sends the same size again and again
def _placed(stage: Image, size: Pair, boxes: _Boxes, decoded: Pair) -> tuple[_Mappings, Array]:
    """The mappings from a frame of this size, and the kernels' words for it as it was decoded."""
    read = mappings = tuple(stage.mapping(size, box) for box in boxes)
    if decoded != size:
        read = tuple(
            FrameMapping(_scaled(it.source, size, decoded), it.target, decoded) for it in mappings
        )
    return mappings, stage.mapping_words(read)


def _scaled(box: Box, size: Pair, small: Pair) -> Box:
    left, right = (round(it * small[1] / size[1]) for it in (box.x, box.x + box.width))
    top, bottom = (round(it * small[0] / size[0]) for it in (box.y, box.y + box.height))
    left, top = min(left, small[1] - 1), min(top, small[0] - 1)
    return Box(left, top, max(right - left, 1), max(bottom - top, 1))
