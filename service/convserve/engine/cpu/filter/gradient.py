"""An 8-bit picture's gradient as int16, such as Sobel's, with both passes in registers."""

import math
from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu.filter.boxes import Boxes, has_one_layout, pixel_items
from convserve.engine.cpu.filter.low_rank import whole_taps
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.functions import IDENTITY
from convserve.ir.problems import Convolve


def _boxes(problem: Convolve, device: Target) -> Boxes:
    row = problem.output_shape[3] * pixel_items(problem)
    return Boxes(problem, device, row, device.library.figures("gradient")[1])


class Gradient(Algorithm[Convolve, None, Target]):
    name = "gradient"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        if not (problem.structure.int16 and problem.kernel in ((3, 3), (5, 5))):
            return False
        block, _, most_pixel = device.library.figures(self.name)
        return (
            (problem.src.dtype, problem.dst.dtype) == ("uint8", "int16")
            and filters.is_low_rank(problem)
            and problem.activation == IDENTITY
            and not problem.residual
            and has_one_layout(problem)
            and pixel_items(problem) <= most_pixel
            and pixel_items(problem) * problem.output_shape[3] >= block
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: Convolve, variant: None, device: Target) -> float:
        boxes, taps = _boxes(problem, device), sum(problem.kernel)
        vectors = boxes.vectors(boxes.columns, device.library.figures(self.name)[0])
        return boxes.seconds(boxes.rows * vectors * taps * device.costs.filter_down_tap / 2)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: None, device: Target
    ) -> list[Array]:
        return whole_taps(*constants)[:2]

    def plan(self, problem: Convolve, variant: None, device: Target) -> Recipe:
        boxes = _boxes(problem, device)
        fields = {
            "boxes": boxes.fields(arguments.convolution(problem)),
            "column": packed(0),
            "row": packed(1),
            "mirror": problem.structure.mirror,
        }
        operations = 2 * math.prod(problem.output_shape) * sum(problem.kernel)
        launch = device.library.launch(
            self.name, fields, boxes.tasks, operations, "separable", str(boxes)
        )
        return recipe(device.threads, [launch])
