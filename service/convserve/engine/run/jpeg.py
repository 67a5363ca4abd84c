"""JPEG frames, decoded by libjpeg-turbo. It knows the Huffman tables that USB cameras leave out."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import simplejpeg
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, Pair
from convserve.errors import InvalidArgument, ResourceExhausted, invalid
from convserve.model.frames import reduced

MAX_PIXELS = 1 << 27

_ORIENTATION = 0x0112
_EXIF_WITHIN = 1 << 17
# Many webcams pad their data by a few bytes, which spoils no pixel.
_PADDING = re.compile(r"\b[0-9]{1,2} extraneous bytes before marker")


class Jpeg:
    """Making one reads only the header, and checks the size that it claims."""

    def __init__(self, frame: ArrayLike) -> None:
        data = checks.numbers("frame", frame)
        if data.dtype != np.uint8 or data.size not in data.shape:
            got = f"{data.dtype}{list(data.shape)}"
            raise invalid("a JPEG frame", got, "the file's bytes, or a uint8 array of one axis")
        self._data = data.tobytes()  # shared memory could change after the checks
        if not self._data.startswith(b"\xff\xd8"):
            raise InvalidArgument("the frame is not a JPEG: it does not start as one.")
        with _damage():
            height, width, _, _ = simplejpeg.decode_jpeg_header(self._data, strict=False)
        self._stored_size: Pair = height, width
        if height * width > MAX_PIXELS:
            raise ResourceExhausted(
                f"the JPEG claims {width} by {height} pixels; the most is {MAX_PIXELS} in all."
            )
        if height * width > 512 * data.size:  # each block of 64 takes at least a bit
            raise InvalidArgument(
                f"the JPEG is damaged: {data.size} bytes cannot hold {width} by {height} pixels."
            )

    @property
    def most_bytes(self) -> int:
        """That decoding holds: a progressive file's coefficients, at full size."""
        return 6 * self._stored_size[0] * self._stored_size[1]

    def upright(self) -> tuple[int, Pair]:
        """Its EXIF orientation, and its (height, width) once that is obeyed."""
        orientation = 1
        if b"Exif\0" in self._data[:_EXIF_WITHIN]:
            from PIL.JpegImagePlugin import JpegImageFile

            with suppress(OSError, SyntaxError, ValueError):
                orientation = JpegImageFile(io.BytesIO(self._data)).getexif().get(_ORIENTATION, 1)
        if orientation in (5, 6, 7, 8):
            return orientation, self._stored_size[::-1]
        return orientation, self._stored_size

    def decode(self, reduction: int, grey: bool, orientation: int) -> Array:
        """[height, width, 1 or 3], upright."""
        height, width = reduced(self._stored_size, reduction)
        options = {
            "colorspace": "GRAY" if grey else "RGB",
            "min_height": height,
            "min_width": width,
        }
        with _damage():
            try:
                pixels: Array = simplejpeg.decode_jpeg(self._data, **options)
            except ValueError as error:
                if not _PADDING.search(str(error)):
                    raise
                pixels = simplejpeg.decode_jpeg(self._data, strict=False, **options)
        if orientation in (5, 6, 7, 8):
            pixels = pixels.swapaxes(0, 1)
        down = -1 if orientation in (3, 4, 7, 8) else 1
        across = -1 if orientation in (2, 3, 6, 7) else 1
        return np.ascontiguousarray(pixels[::down, ::across])


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise InvalidArgument(f"the JPEG is damaged, or of a rare kind: {error}.") from None
