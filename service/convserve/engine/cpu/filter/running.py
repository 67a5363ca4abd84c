"""Box filters, and the max or min of a window, in a time that does not depend on its size."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import blocking
from convserve.engine.cpu.filter.boxes import Boxes, has_one_layout, pixel_items
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve, Pool
from convserve.ir.tensors import round_up

W = TypeVar("W", Convolve, Pool)


class _Running(Algorithm[W, int, Target], Generic[W]):
    """A variant is the items across a strip."""

    @abstractmethod
    def _fields(self, problem: W, boxes: Boxes) -> Fields: ...

    def usable(self, problem: W, device: Target) -> bool:
        return has_one_layout(problem) and bool(self.variants(problem, device))

    def variants(self, problem: W, device: Target) -> list[int]:
        shared = (problem.kernel[1] - 1) * pixel_items(problem)
        widths = dict.fromkeys(max(1024, it * shared) for it in (6, 1))
        return [
            it
            for it in widths
            if self._launch(problem, it, device).scratch <= blocking.MOST_SCRATCH
        ]

    def cost(self, problem: W, variant: int, device: Target) -> float:
        boxes, costs = _boxes(problem, variant, device), device.costs
        rows, block = round_up(boxes.rows, device.lanes), 4 * device.lanes
        down = boxes.vectors(boxes.input_columns, block) * (rows + problem.kernel[0] / 3)
        if _in_words(problem):
            down /= 2
        elif boxes.input_columns * boxes.pixel * problem.kernel[0] * 4 > device.l2_bytes // 2:
            down *= costs.running_spill
        across = boxes.vectors(round_up(boxes.columns, problem.kernel[1]), block) * rows
        cycles = down * costs.running_down + across * costs.running_across
        return boxes.seconds(cycles * (costs.running_wide if device.lanes == 16 else 1))

    def plan(self, problem: W, variant: int, device: Target) -> Recipe:
        return recipe(device.threads, [self._launch(problem, variant, device)])

    def _launch(self, problem: W, items: int, device: Target) -> Launch:
        boxes, operations = _boxes(problem, items, device), 6 * math.prod(problem.output_shape)
        fields = {**self._fields(problem, boxes), "in_words": _in_words(problem)}
        return device.library.launch(
            "running", fields, boxes.tasks, operations, "compute", str(boxes)
        )


def _in_words(problem: Convolve | Pool) -> bool:
    """Whether the sums down the image fit 16 bits."""
    sums_bytes = isinstance(problem, Convolve) and problem.src.dtype == "uint8"
    return sums_bytes and 255 * problem.kernel[0] < 2**16


def _boxes(problem: Convolve | Pool, items: int, device: Target) -> Boxes:
    return Boxes(problem, device, items, device.lanes, least_rows=6 * problem.kernel[0])


class RunningSum(_Running[Convolve]):
    name = "running_sum"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        one_weight = problem.structure.alike or pixel_items(problem) == 1
        return filters.is_box(problem) and one_weight and super().usable(problem, device)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: int, device: Target
    ) -> list[Array]:
        return filters.box_weights(*constants)

    def _fields(self, problem: Convolve, boxes: Boxes) -> Fields:
        return {
            "boxes": boxes.fields(arguments.convolution(problem)),
            "reduction": "sum",
            "weight": packed(0),
            "bias": packed(1),
            "alike": problem.structure.alike,
        }


class RunningExtreme(_Running[Pool]):
    name = "running_extreme"
    solves = Pool

    def usable(self, problem: Pool, device: Target) -> bool:
        return filters.is_running_extreme(problem) and super().usable(problem, device)

    def _fields(self, problem: Pool, boxes: Boxes) -> Fields:
        return {
            "boxes": boxes.fields(arguments.windows(problem, problem.input_shape[1])),
            "reduction": problem.kind,
            "weight": None,
            "bias": None,
            "alike": True,
        }
