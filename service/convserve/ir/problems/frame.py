"""The image stage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.base import Problem, sample
from convserve.ir.problems.resize import blend, centres, neighbours
from convserve.ir.tensors import Form, Tensor

PIXEL_BYTES = {"rgb": 3, "bgr": 3, "grey": 1, "nv12": 1}
MAPPING = Tensor((8,), Form(dtype="int32"))


@dataclass(frozen=True, kw_only=True)
class Frame(Problem):
    """Reads uint8 [batch, rows, pitch], then the call's MAPPING: the source box and the target
    box, each as x, y, width, height. Writes `(pixel - mean) * scale`.
    """

    format: str
    reverses_colours: bool = False
    mean: tuple[float, ...]  # for each channel that it writes
    scale: tuple[float, ...]
    fill: int = 0  # the pixel value outside the target box

    tolerance = 1e-4

    @property
    def levels(self) -> tuple[float, ...]:
        """The fill, three means and three scales; a grey stage repeats its one."""
        return float(self.fill), *(self.mean * 3)[:3], *(self.scale * 3)[:3]

    def reads_in(self, src: Form, dst: Form) -> tuple[Tensor, ...]:
        return Tensor(self.input_shape, Form(dtype="uint8")), MAPPING

    def reference(self, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
        left, top, width, height, x, y, across, down = map(int, reads[1])
        pixels = self._colours(reads[0])[..., top:, left:]
        for axis, have, want in ((2, height, down), (3, width, across)):
            pixels = blend(pixels, axis, *neighbours(centres(have, want)))
        result = np.full(self.output_shape, float(self.fill))
        result[..., y : y + down, x : x + across] = pixels
        result -= np.reshape(self.mean, (-1, 1, 1))
        result *= np.reshape(self.scale, (-1, 1, 1))
        return result

    def _colours(self, frames: Array) -> Array:
        """NCHW, in the network's channel order."""
        pixels: Array
        if self.format == "nv12":
            height, width = frames.shape[1] // 3 * 2, frames.shape[2] // 2 * 2
            luma = 1.164 * np.maximum(frames[:, :height, :width] - 16, 0)
            u, v = ((frames[:, height:, i:width:2] - 128).repeat(2, 1).repeat(2, 2) for i in (0, 1))
            rgb = [luma + 1.596 * v, luma - 0.391 * u - 0.813 * v, luma + 2.018 * u]
            pixels = np.clip(np.stack(rgb, axis=1), 0, 255)
        else:
            step = PIXEL_BYTES[self.format]
            whole = frames[:, :, : frames.shape[2] // step * step]
            pixels = whole.reshape(*frames.shape[:2], -1, step).transpose(0, 3, 1, 2)
        return pixels[:, ::-1] if self.reverses_colours else pixels

    def sample_reads(self) -> list[Array]:
        """Both boxes leave a margin."""
        _, rows, pitch = self.input_shape
        frame = [pitch // PIXEL_BYTES[self.format], rows]
        if self.format == "nv12":
            frame = [pitch // 2 * 2, rows // 3 * 2]
        boxes = []
        for width, height in (frame, self.output_shape[:1:-1]):
            x, y = width // 8, height // 9
            boxes += [x, y, width - x, height - 2 * y]
        return [sample(self.reads[0], np.random.default_rng(0)), np.array(boxes, np.int32)]
