"""Filters that are a column times a row, or a sum of a few such terms."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import blocking, timing
from convserve.engine.cpu.filter.boxes import Boxes, has_one_layout, pixel_items
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.structure import whole_factors


class Strips(NamedTuple):
    items: int  # across
    folded: bool = False  # mirrored taps are added first, and share one multiplication


class _TwoPasses(Algorithm[Convolve, Strips, Target]):
    """A kernel of the same name, made of native/filter/passes.h."""

    solves = Convolve
    _density = 1  # its values in the room of a float

    @abstractmethod
    def _fields(self, problem: Convolve) -> Fields: ...

    @abstractmethod
    def _finish_cycles(self, problem: Convolve, device: Target) -> float: ...

    def usable(self, problem: Convolve, device: Target) -> bool:
        return (
            filters.is_low_rank(problem)
            and has_one_layout(problem)
            and (problem.structure.alike or pixel_items(problem) == 1)
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> list[Strips]:
        shared = 8 * (problem.kernel[1] - 1) * pixel_items(problem)  # strips overlap by an eighth
        widths = dict.fromkeys(max(it, shared) for it in (8192, 2048))
        folds = (True, False) if problem.structure.mirror else (False,)
        found = (Strips(items, folded) for items in widths for folded in folds)
        return [
            it for it in found if self._launch(problem, it, device).scratch <= blocking.MOST_SCRATCH
        ]

    def cost(self, problem: Convolve, variant: Strips, device: Target) -> float:
        boxes, costs = _boxes(problem, variant, device), device.costs
        (down, across), rank = problem.kernel, problem.structure.rank / self._density
        band, *vectors = device.library.figures("filter_blocks")
        down_block, across_block = (it * device.lanes * self._density for it in vectors)
        tap = costs.filter_down_tap * (1 if min(down + 1, boxes.rows) >= band else 2)
        column = rank * (down * tap + costs.filter_line)
        column += costs.filter_wide_float * (device.lanes == 16 and problem.src.dtype == "float32")
        row = boxes.vectors(boxes.input_columns, down_block) * column
        finish = self._finish_cycles(problem, device)
        row += boxes.vectors(boxes.columns, across_block) * (
            rank * across * costs.filter_across_tap + finish
        )
        activation = timing.activation_cycles(device, problem) / (boxes.count * boxes.planes)
        return boxes.seconds(boxes.rows * row + activation)

    def plan(self, problem: Convolve, variant: Strips, device: Target) -> Recipe:
        return recipe(device.threads, [self._launch(problem, variant, device)])

    def _launch(self, problem: Convolve, variant: Strips, device: Target) -> Launch:
        boxes, rank = _boxes(problem, variant, device), problem.structure.rank
        fields = {
            "boxes": boxes.fields(arguments.convolution(problem)),
            "mirror": problem.structure.mirror * variant.folded,
            **self._fields(problem),
        }
        operations = 2 * math.prod(problem.output_shape) * rank * sum(problem.kernel)
        detail = f"rank {rank}, {boxes}"
        return device.library.launch(
            self.name, fields, boxes.tasks, operations, "separable", detail
        )


def _boxes(problem: Convolve, variant: Strips, device: Target) -> Boxes:
    return Boxes(problem, device, variant.items, device.library.figures("filter_blocks")[0])


class LowRank(_TwoPasses):
    name = "low_rank"

    def usable(self, problem: Convolve, device: Target) -> bool:
        most_taps = device.library.figures("winograd_most_taps")[0]
        too_large = filters.may_redo(problem) and problem.fan_in > most_taps
        return not too_large and super().usable(problem, device)

    def packing(self, problem: Convolve, variant: Strips, device: Target) -> Hashable:
        return self.name, filters.may_redo(problem)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Strips, device: Target
    ) -> list[Array]:
        (weight, bias), structure = constants, problem.structure
        terms = filters.terms(weight[:1] if structure.alike else weight, structure.rank)
        return [*terms, bias, *[weight] * filters.may_redo(problem)]

    def growth(self, problem: Convolve, variant: Strips, device: Target) -> float:
        return 1.0 + filters.may_redo(problem)

    def _fields(self, problem: Convolve) -> Fields:
        return {
            "columns": packed(0),
            "rows": packed(1),
            "bias": packed(2),
            "weight": packed(3) if filters.may_redo(problem) else None,
            "rank": problem.structure.rank,
            "alike": problem.structure.alike,
        }

    def _finish_cycles(self, problem: Convolve, device: Target) -> float:
        return device.costs.filter_finish * (3 if filters.may_redo(problem) else 1)


def whole_taps(weight: Array, bias: Array) -> list[Array]:
    """The column, the row and the levels of native/filter/whole.cpp."""
    found = whole_factors(weight)
    assert found is not None
    column, row, scale = found
    start = -(2**15) if 255 * column.sum() * row.sum() >= 2**15 else 0
    twice = (it.astype(np.int16).repeat(2) for it in (column, row))
    return [*twice, np.array([scale, bias[0] - start * scale, start], np.float32)]


class WholeSeparable(_TwoPasses):
    """8-bit pixels under small whole numbers, summed exactly in 16 bits."""

    name = "whole_separable"
    _density = 2

    def usable(self, problem: Convolve, device: Target) -> bool:
        whole = problem.structure.whole and problem.src.dtype == "uint8"
        return whole and super().usable(problem, device)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Strips, device: Target
    ) -> list[Array]:
        return whole_taps(*constants)

    def _fields(self, problem: Convolve) -> Fields:
        return {"column": packed(0), "row": packed(1), "levels": packed(2)}

    def _finish_cycles(self, problem: Convolve, device: Target) -> float:
        return device.costs.filter_finish * 1.5
