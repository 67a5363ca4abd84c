"""Between channels and blocks of pixels."""

from dataclasses import dataclass

from convserve import checks
from convserve.checks import Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Moving, PerImage, image_shape


@dataclass(frozen=True)
class DepthToSpace(Moving, PerImage):
    """In `mode` dcr a block's place changes slowest along the channels; in crd, fastest."""

    tag = "depth_to_space"
    block: int
    mode: str = "dcr"

    def __post_init__(self) -> None:
        checks.one_of("mode", self.mode, ("dcr", "crd"))
        self._keep(block=checks.whole("block", self.block, 1))

    def output_shape(self, *inputs: Shape) -> Shape:
        (batch, channels, height, width), block = image_shape(inputs[0]), self.block
        if channels % block**2:
            raise invalid("input.shape", inputs[0], f"a multiple of {block**2} channels")
        return batch, channels // block**2, height * block, width * block

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,), block = inputs, (self.block, self.block)
        shape = self.output_shape(x.shape)
        if self.mode == "dcr":
            split, order = (*block, shape[1]), (0, 3, 4, 1, 5, 2)
        else:
            split, order = (shape[1], *block), (0, 1, 4, 2, 5, 3)
        return graph.reshape(
            graph.reshape(x, (shape[0], *split, *x.shape[2:])).transposed(order), shape
        )


@dataclass(frozen=True)
class SpaceToDepth(DepthToSpace):
    """The inverse of DepthToSpace."""

    tag = "space_to_depth"

    def output_shape(self, *inputs: Shape) -> Shape:
        (batch, channels, height, width), block = image_shape(inputs[0]), self.block
        if height % block or width % block:
            raise invalid("input.shape", inputs[0], f"a height and a width that {block} divides")
        return batch, channels * block**2, height // block, width // block

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,), block = inputs, self.block
        shape = self.output_shape(x.shape)
        split = graph.reshape(x, (*x.shape[:2], shape[2], block, shape[3], block))
        order = (0, 3, 5, 1, 2, 4) if self.mode == "dcr" else (0, 1, 3, 5, 2, 4)
        return graph.reshape(split.transposed(order), shape)
