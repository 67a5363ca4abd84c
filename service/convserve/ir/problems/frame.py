"""The image stage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.pixel_formats import LUMA, PIXEL_FORMATS, Conversion, PixelFormat, conversion
from convserve.ir.problems.base import Problem, sample
from convserve.ir.problems.resize import blend, centres, neighbours
from convserve.ir.tensors import Form, Tensor

_WORDS = 16
_MILLION = 1e6


def mappings_tensor(images: int) -> Tensor:
    return Tensor((images, _WORDS), Form(dtype="int32"))


def mapping_words(source: Sequence[int], target: Sequence[int], colours: Conversion) -> list[int]:
    """Two boxes, each as x, y, width, height, then the conversion in millionths."""
    return [*source, *target, *(round(it * _MILLION) for it in colours), 0]


@dataclass(frozen=True, kw_only=True)
class Frame(Problem):
    """Reads uint8 [frames, rows, pitch] and each output image's `mapping_words`, and writes
    `(pixel - mean) * scale`. There is a frame for each image, or one for all.
    """

    format: str
    channels: str  # that it writes: rgb, bgr or grey
    mean: tuple[float, ...]  # for each of those
    scale: tuple[float, ...]
    fill: int = 0  # the pixel value outside the target box
    antialias: bool = False

    tolerance = 1e-4

    @property
    def pixels(self) -> PixelFormat:
        return PIXEL_FORMATS[self.format]

    @property
    def frame_step(self) -> int:
        """Bytes from one output image's frame to the next one's."""
        frames, rows, pitch = self.input_shape
        return rows * pitch if frames > 1 else 0

    @property
    def levels(self) -> tuple[float, ...]:
        """The fill, three means and three scales; a grey stage repeats its one."""
        return float(self.fill), *(self.mean * 3)[:3], *(self.scale * 3)[:3]

    def reads_in(self, src: Form, dst: Form) -> tuple[Tensor, ...]:
        return Tensor(self.input_shape, Form(dtype="uint8")), self.reads[1]

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        result = np.full(self.output_shape, float(self.fill))
        for index, (image, words) in enumerate(zip(result, reads[1], strict=True)):
            left, top, width, height, x, y, across, down = map(int, words[:8])
            frame = reads[0][index if self.frame_step else 0].astype(np.float64)
            pixels = self._colours(frame, Conversion(*words[8:15] / _MILLION))
            pixels = pixels[:, top : top + height, left : left + width]
            for axis, have, want in ((1, height, down), (2, width, across)):
                if self.antialias and have > want:
                    pixels = _smoothed(pixels, axis, want)
                else:
                    pixels = blend(pixels, axis, *neighbours(centres(have, want)))
            image[:, y : y + down, x : x + across] = pixels
        result -= np.reshape(self.mean, (-1, 1, 1))
        result *= np.reshape(self.scale, (-1, 1, 1))
        return result

    def _colours(self, frame: Array, it: Conversion) -> Array:
        """[channels, height, width], in the network's order."""
        parts = _components(frame, self.pixels)
        if self.pixels.is_yuv:
            luma = np.maximum(it.gain * (parts[0] - it.black), it.floor)
            u, v = parts[1:] - 128
            rgb = luma + it.rv * v, luma + it.gu * u + it.gv * v, luma + it.bu * u
            parts = np.clip(rgb, 0, 255)
        if self.channels == "grey":
            return np.tensordot([LUMA["bt601"]], parts, 1)
        return parts[::-1] if self.channels == "bgr" else parts

    def sample_reads(self) -> list[Array]:
        """Both boxes leave a margin, which differs from image to image."""
        _, rows, pitch = self.input_shape
        width = pitch // self.pixels.pixel_bytes
        frame = width & ~int(self.pixels.is_yuv), rows // 3 * 2 if self.pixels.is_planar else rows
        words = []
        for image in range(self.output_shape[0]):
            boxes = []
            for width, height in (frame, self.output_shape[:1:-1]):
                x, y = width // (8 + image), height // (9 + image)
                boxes.append((x, y, width - x, height - 2 * y))
            words.append(mapping_words(boxes[0], boxes[1], conversion("bt709", "limited")))
        return [sample(self.reads[0], np.random.default_rng(0)), np.array(words, np.int32)]


def _components(frame: Array, format: PixelFormat) -> Array:
    """R, G and B, or Y, U and V, each with a value for every pixel."""
    rows, pitch = frame.shape
    step, (first, *others) = format.pixel_bytes, format.offsets
    width = pitch // step & ~int(format.is_yuv)
    height = rows // 3 * 2 if format.is_planar else rows
    parts = [frame[:height, first : width * step : step]]
    for plane, offset in enumerate(others):
        if format.family == "i420":
            part = frame[height:].reshape(2, height // 2, pitch // 2)[plane].repeat(2, 0)
        elif format.family == "nv12":
            part = frame[height:, offset:width:2].repeat(2, 0)
        else:
            part = frame[:, offset : width * step : step * (1 + format.is_yuv)]
        parts.append(part.repeat(2, 1) if format.is_yuv else part)
    return np.stack(parts)


def _smoothed(pixels: Array, axis: int, want: int) -> Array:
    """Under a triangle that reaches one target pixel to each side."""
    have = pixels.shape[axis]
    distances = (np.arange(have) + 0.5) * want / have - (np.arange(want)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(distances), 0)
    weights /= weights.sum(1, keepdims=True)
    return np.moveaxis(np.tensordot(weights, pixels, (1, axis)), 0, axis)
