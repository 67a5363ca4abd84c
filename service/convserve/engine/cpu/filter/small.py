"""An 8-bit picture's gradient or weighted mean at 3x3 or 5x5, with both passes in one loop."""

import math
from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import blocking
from convserve.engine.cpu.filter.boxes import Boxes, has_one_layout, pixel_items
from convserve.engine.cpu.filter.low_rank import whole_taps
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.functions import IDENTITY
from convserve.ir.problems import Convolve


def _boxes(problem: Convolve, device: Target) -> Boxes:
    row = problem.output_shape[3] * pixel_items(problem)
    # A box computes the rows above it again, so it is many kernels high.
    return Boxes(problem, device, row, 1, least_rows=24 * problem.kernel[0])


class SmallSeparable(Algorithm[Convolve, None, Target]):
    name = "small_separable"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        exact = {"int16": problem.structure.int16, "uint8": problem.structure.mean}
        if not (exact.get(problem.dst.dtype) and problem.kernel in ((3, 3), (5, 5))):
            return False
        _, least_row, most_pixel = device.library.figures(self.name)
        columns = min(problem.input_shape[3], problem.output_shape[3])
        return (
            problem.src.dtype == "uint8"
            and filters.is_low_rank(problem)
            and problem.activation == IDENTITY
            and not problem.residual
            and has_one_layout(problem)
            and pixel_items(problem) <= most_pixel
            and pixel_items(problem) * columns >= least_row
            and self._launch(problem, device).scratch <= blocking.MOST_SCRATCH
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: Convolve, variant: None, device: Target) -> float:
        boxes, taps = _boxes(problem, device), sum(problem.kernel)
        vectors = boxes.vectors(boxes.columns, device.library.figures(self.name)[0])
        rows = boxes.rows + problem.kernel[0] - 1
        return boxes.seconds(rows * vectors * taps * device.costs.filter_down_tap / 2)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: None, device: Target
    ) -> list[Array]:
        column, row, _ = whole_taps(*constants)
        # The kernel spares a multiplication where the last tap is 1.
        return [column, row] if column[-1] >= 0 else [-column, -row]

    def plan(self, problem: Convolve, variant: None, device: Target) -> Recipe:
        return recipe(device.threads, [self._launch(problem, device)])

    def _launch(self, problem: Convolve, device: Target) -> Launch:
        boxes = _boxes(problem, device)
        fields = {
            "boxes": boxes.fields(arguments.convolution(problem)),
            "column": packed(0),
            "row": packed(1),
        }
        operations = 2 * math.prod(problem.output_shape) * sum(problem.kernel)
        return device.library.launch(
            self.name, fields, boxes.tasks, operations, "separable", str(boxes)
        )
