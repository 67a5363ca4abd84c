"""The image stage: from a decoder's frame to a network's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array, Pair, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.builder import Builder, Operand
from convserve.ir.pixel_formats import LUMA, PIXEL_FORMATS, Conversion, PixelFormat, conversion
from convserve.ir.problems.frame import Frame, mapping_words, mappings_tensor
from convserve.ops.base import PerImage
from convserve.ops.frame_mapping import Box, FrameMapping, fitted

FORMATS = (*PIXEL_FORMATS, "jpeg")
# As FFmpeg, V4L2 and GStreamer call them.
_OTHER_NAMES = {
    "rgb": "rgb24 rgb3",
    "bgr": "bgr24 bgr3",
    "rgba": "rgb0 rgbx ab24 xb24 rgba32 rgbx32",
    "bgra": "bgr0 bgrx ar24 xr24 abgr32 xbgr32",
    "grey": "gray gray8",
    "i420": "yuv420p yuvj420p yuv420 yu12",
    "yuyv": "yuyv422 yuy2",
    "uyvy": "uyvy422",
    "jpeg": "mjpeg mjpg jpg",
}
_ALIASES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
_RANGES = {"limited": "limited", "full": "full", "tv": "limited", "pc": "full"}
_TALLEST_SD = 576


def _per_channel(field: str, value: float | Sequence[float], channels: int) -> tuple[float, ...]:
    items = (value,) * channels if np.isscalar(value) else checks.listed(field, value)
    if len(items) != channels:
        raise invalid(field, value, f"one number, or one for each of {channels} channels")
    return tuple(checks.real(field, item) for item in items)


def _is_yuv(format: object) -> bool:
    return isinstance(format, str) and format in PIXEL_FORMATS and PIXEL_FORMATS[format].is_yuv


@dataclass(frozen=True, init=False)
class Image(PerImage):
    """Crops a uint8 frame, resizes it bilinearly to `size` and gives `(pixel - mean) * scale`.

    `format` is the frame's, one of FORMATS. `channels` is the network's: rgb, bgr or grey. `fit` is
    stretch, letterbox (keep the aspect, centre, and pad with the pixel value `fill`) or cover (keep
    the aspect and cut the overhang). `antialias` smooths a frame as it shrinks, as Pillow does.

    A YUV format has a `range`, limited or full, and a `matrix`: bt601, bt709, or by default auto,
    which takes a planar frame of more than 576 rows for bt709.

    Its input is the frames' bytes as [batch, rows, row pitch]; a JPEG's, once it is decoded.
    """

    tag = "image"

    format: str
    size: Pair
    fit: str
    channels: str
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    fill: int
    matrix: str | None
    range: str | None
    antialias: bool

    def __init__(
        self,
        format: str,
        size: int | Sequence[int],
        *,
        fit: str = "stretch",
        channels: str | None = None,
        mean: float | Sequence[float] = 0.0,
        scale: float | Sequence[float] = 1.0,
        fill: int = 114,
        matrix: str | None = None,
        range: str | None = None,
        antialias: bool = False,
    ) -> None:
        name = format.lower() if isinstance(format, str) else ""
        format = checks.one_of("format", _ALIASES.get(name, name) or format, FORMATS)
        if _is_yuv(format):
            matrix = checks.one_of("matrix", matrix or "auto", (*LUMA, "auto"))
            usual = "full" if name == "yuvj420p" else "limited"
            range = _RANGES[checks.one_of("range", range or usual, _RANGES)]
        elif matrix is not None or range is not None:
            raise InvalidArgument(f"matrix and range are for YUV formats, and {format} is none.")
        order = channels or ("grey" if format == "grey" else "rgb")
        count = 1 if checks.one_of("channels", order, ("rgb", "bgr", "grey")) == "grey" else 3
        self._keep(
            format=format,
            size=checks.pair("size", size),
            fit=checks.one_of("fit", fit, ("stretch", "letterbox", "cover")),
            channels=order,
            mean=_per_channel("mean", mean, count),
            scale=_per_channel("scale", scale, count),
            fill=checks.whole("fill", fill, 0, 255),
            matrix=matrix,
            range=range,
            antialias=checks.flag("antialias", antialias),
            _channels_given=channels is not None,
        )

    @classmethod
    def implied(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        colours = {"matrix": "bt601", "range": "limited"} if _is_yuv(arguments["format"]) else {}
        return {"antialias": False, **colours}

    @property
    def raw_format(self) -> str:
        """That of the bytes which the kernels read."""
        if self.format != "jpeg":
            return self.format
        return "grey" if self.channels == "grey" else "rgb"

    @property
    def pixels(self) -> PixelFormat:
        return PIXEL_FORMATS[self.raw_format]

    def feeding(self, channels: int | None) -> "Image":
        """The stage for a network that takes so many, unless its own arguments have decided."""
        decided = vars(self)["_channels_given"] or len({*self.mean}) + len({*self.scale}) > 2
        if decided or channels not in (1, 3) or channels == len(self.mean):
            return self
        order = "grey" if channels == 1 else "rgb"
        return replace(self, channels=order, mean=self.mean[0], scale=self.scale[0])  # type: ignore[arg-type]

    def frame_size(self, shape: Shape, width: int | None = None, height: int | None = None) -> Pair:
        """A frame's (height, width) in pixels: by default, all that its bytes have room for."""
        if len(shape) != 3:
            raise invalid("frame shape", shape, "[batch, rows, row pitch]")
        (_, rows, pitch), pixels, name = shape, self.pixels, self.format.upper()
        if pixels.is_planar:
            if rows % 3:
                expected = "an even height and half as many again, as 1620 for 1080p"
                raise invalid(f"the number of rows of an {name} frame", rows, expected)
            rows = rows // 3 * 2
        most = pitch // pixels.pixel_bytes
        width = checks.whole("frame width", most if width is None else width, 1, most)
        if pixels.is_yuv and (width % 2 or (pixels.family == "i420" and pitch % 2)):
            raise invalid(f"the {name} frame's (width, row pitch)", (width, pitch), "even numbers")
        return checks.whole("frame height", rows if height is None else height, 1, rows), width

    def mapping(self, frame: Pair, crop: Box | None = None) -> FrameMapping:
        """Where a frame of this (height, width), or a crop of it, lands."""
        return fitted(frame, crop, self.size, self.fit)

    def conversion(self, height: int) -> Conversion:
        """For a YUV frame of this height."""
        matrix = self.matrix or "bt601"
        if matrix == "auto":
            matrix = "bt709" if self.pixels.is_planar and height > _TALLEST_SD else "bt601"
        return conversion(matrix, self.range or "full")

    def mapping_words(self, mappings: Sequence[FrameMapping]) -> Array:
        """What the kernels read, with a row for each output image."""
        colours = self.conversion(mappings[0].frame[0])
        return np.array([mapping_words(it.source, it.target, colours) for it in mappings], np.int32)

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) != 3:
            raise invalid("frame shape", inputs[0], "[batch, rows, row pitch]")
        return inputs[0][0], len(self.mean), *self.size

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (frames,) = inputs
        shape = self.output_shape(frames.shape)
        return graph.emit(
            Frame,
            [frames, graph.extra_input((frames.value, "mapping"), mappings_tensor(shape[0]))],
            shape,
            format=self.raw_format,
            channels=self.channels,
            mean=self.mean,
            scale=self.scale,
            fill=self.fill,
            antialias=self.antialias,
        )

    def reference(self, *inputs: Array) -> Array:
        """Of whole frames whose rows have no padding."""
        mappings = [self.mapping(self.frame_size(inputs[0].shape))] * len(inputs[0])
        return self._solve(inputs, {(0, "mapping"): self.mapping_words(mappings)})


class ManyCrops(Image):
    """Stands in for a stage in a call that makes a batch out of crops of one frame."""

    count: int

    def __init__(self, stage: Image, count: int) -> None:
        self._keep(**{it.name: getattr(stage, it.name) for it in fields(stage)}, count=count)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.count, *super().output_shape(*inputs)[1:]
