"""How native/stencil/ takes a problem: its boxes and their cost."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import blocking, timing
from convserve.engine.cpu.blocking import Box
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe
from convserve.engine.cpu.runtime.library import Library
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_WIDEST_ROW = 2048  # items
_BOX_ITEMS = 1 << 15
_CHANNEL_BLOCK = 64


class Bands(NamedTuple):
    loop: str  # "tall" or "brief" bands of rows, or the "walk" of a 3x3 filter down its columns
    channels: int = 0  # of an nhwc pixel to take at a time; 0 to take one plane at a time
    staged: bool = False  # copy the input even if it could be read in place


class _SweepForm(NamedTuple):
    """An inner loop of native/stencil/sweep.h."""

    position: int
    height: int  # the rows of the filter that one pass takes
    tall: int  # the rows of its bands
    brief: int


@cache
def _sweep_forms(library: Library) -> dict[tuple[int, ...], _SweepForm]:
    """By height, stride and spread."""
    rows = enumerate(library.table("sweep_forms", 5))
    return {row[:3]: _SweepForm(position, row[0], *row[3:]) for position, row in rows}


def bands(problem: Convolve, device: Target, separable: bool = False) -> list[Bands]:
    """The ways that can take this problem. There are none if its filters are too large."""
    strict = problem.precision == "fp32-strict"
    if problem.kernel[1] > (blocking.LONGEST_STRICT_SUM if strict else blocking.LONGEST_SUM):
        return []

    def fitting(channels: list[int]) -> list[Bands]:
        ways = [Bands(loop, count) for count in channels for loop in ("tall", "brief")]
        if channels == [0] and _rows_collide(problem, 0):
            ways.append(Bands("tall", 0, True))
        if channels == [0] and not separable and can_walk(problem):
            ways.append(Bands("walk"))
        return [it for it in ways if Stencil(problem, it, device, separable).fits]

    return fitting(list(_pixel_shares(problem))) or fitting([0])


def _rows_collide(problem: Convolve, interleaved: int) -> bool:
    """Whether all of the input's rows fall into the same set of L1."""
    return problem.input_shape[3] * (problem.in_channels if interleaved else 1) % 1024 == 0


def can_walk(problem: Convolve) -> bool:
    return (
        problem.weight_shape[1:] == (1, 3, 3)
        and problem.stride in ((1, 1), (2, 2))
        and problem.dilation == (1, 1)
        and max(problem.pads[1::2]) <= 2
    )


def _pixel_shares(problem: Convolve) -> Iterator[int]:
    channels = problem.in_channels
    if (
        problem.src.layout == problem.dst.layout == "nhwc"
        and problem.out_channels == problem.groups == channels > 1
    ):
        yield channels
        if channels > 2 * _CHANNEL_BLOCK:
            yield _CHANNEL_BLOCK


class Stencil:
    def __init__(
        self, problem: Convolve, way: Bands, device: Target, separable: bool = False
    ) -> None:
        self._problem, self._way, self._device, self._separable = problem, way, device, separable
        self._pixel = problem.in_channels if way.channels else 1
        self._depth = problem.in_channels // problem.groups
        self._planes = problem.input_shape[0] * (1 if way.channels else problem.groups)
        (down, across), (step_down, step_across) = problem.kernel, problem.stride
        self._across_form = self._form((1, across), (1, step_across))
        if separable:
            self._last_form = self._form((down, 1), (step_down, 1))
        else:
            self._last_form = self._form(problem.kernel, problem.stride)
        self._band = self._last_form.brief if way.loop == "brief" else self._last_form.tall
        self._period = math.lcm(self._pixel, device.lanes)
        self._reads_runs = (
            self._pixel > 1 or problem.src.layout == "nchw" or problem.in_channels == 1
        )
        self._reads_in_place = (
            self._reads_runs and problem.src.dtype == "float32" and not way.staged
        )
        self._writes_runs = (
            self._pixel > 1 or problem.dst.layout == "nchw" or problem.out_channels == 1
        )
        self._writes_in_place = (
            self._writes_runs and has_plain_epilogue(problem) and not problem.residual
        )
        # An nhwc pixel's weights would take as long to lay out as to use.
        self.is_spread = self._pixel > 1 and not (problem.call_weights or separable)
        self._box = self._fit_box()
        shares = ceil_div(blocking.wanted_tasks(device), self._box.count(problem))
        self._planes_per_task = ceil_div(self._planes, shares)
        self._tasks = self._box.count(problem) * ceil_div(self._planes, self._planes_per_task)

    def _fit_box(self) -> Box:
        problem, pixel = self._problem, self._pixel
        least = ceil_div(blocking.wanted_tasks(self._device), 2 * self._planes)
        lanes = self._device.lanes
        unit = Box(self._band, 1 if pixel % lanes == 0 else lanes)
        # A box holds several filter heights, or the rows that boxes share would dominate.
        widest = max(_WIDEST_ROW // pixel, 4 * problem.kernel[1], 16)
        items = max(_BOX_ITEMS, min(4 * problem.kernel[0] * widest * pixel, 8 * _BOX_ITEMS))
        return blocking.fit_box(
            problem,
            unit,
            widest,
            lambda box: box.rows * box.columns * pixel <= items and box.count(problem) >= least,
        )

    def _form(self, kernel: tuple[int, int], stride: tuple[int, int]) -> _SweepForm:
        library = self._device.library
        forms, spread = _sweep_forms(library), 2 if self._pixel == 1 and stride[1] == 2 else 1
        short = self._depth * kernel[0] * kernel[1] <= library.figures("sweep_longest_sum")[0]
        unrolled = forms.get((kernel[0], stride[0], spread))
        return (
            unrolled
            if unrolled and short and self._problem.dilation[0] == 1
            else forms[1, 1, spread]
        )

    def spread(self, weight: Array, bias: Array) -> Array:
        """An nhwc filter as `Stencil::spread` would lay it out."""
        channels, _, _, across = weight.shape
        taps = weight.reshape(channels, -1, self._last_form.height, across).transpose(1, 3, 2, 0)
        rows = np.vstack([bias, taps.reshape(-1, channels)])
        lanes = np.arange(self._period).reshape(-1, self._device.lanes)
        return rows.take(lanes, axis=1, mode="wrap").transpose(1, 0, 2)

    @property
    def packing(self) -> tuple[int, int] | None:
        return (self._last_form.height, self._period) if self.is_spread else None

    @property
    def growth(self) -> float:
        return self._period / self._pixel if self.is_spread else 1.0

    @property
    def fits(self) -> bool:
        return self.launch().scratch <= blocking.MOST_SCRATCH

    def launch(self, stage: str = "") -> Launch:
        problem, way, box = self._problem, self._way, self._box
        fields = {
            **arguments.convolution(problem),
            **arguments.weights(problem),
            "across": packed(2) if self._separable else None,
            "is_spread": self.is_spread,
            "pixel": self._pixel,
            "box_rows": box.rows,
            "box_columns": box.columns,
            "planes": self._planes_per_task,
            "options": {"loop": way.loop, "channels": max(way.channels, 1)},
            "across_form": self._across_form.position,
            "form": self._last_form.position,
            "reads_in_place": self._reads_in_place,
        }
        taps = sum(problem.kernel) if self._separable else problem.fan_in
        operations = problem.operations // problem.fan_in * taps
        detail = f"boxes of {box.rows}x{box.columns}"
        return self._device.library.launch(
            "stencil", fields, self._tasks, operations, stage, detail
        )

    def recipe(self, stage: str) -> Recipe:
        return recipe(self._device.threads, [self.launch(stage)])

    def seconds(self) -> float:
        problem, box, costs = self._problem, self._box, self._device.costs
        (down, across), (step_down, step_across) = problem.kernel, problem.stride
        under = box.under(problem)
        if self._separable:
            cycles = self._pass_cycles(under.rows, (1, across), (1, step_across))
            cycles += self._pass_cycles(box.rows, (down, 1), (step_down, 1))
        else:
            cycles = self._pass_cycles(box.rows, problem.kernel, problem.stride)
        if not self._writes_in_place:
            pace = (
                costs.stencil_finish / self._device.lanes
                if self._writes_runs
                else costs.stencil_scatter
            )
            cycles += box.rows * box.columns * self._pixel * pace
        cycles *= problem.out_channels // problem.groups
        if not self._reads_in_place or problem.padding_mode != "zeros":
            pace = costs.box_copy / self._device.lanes if self._reads_runs else costs.box_gather
            cycles += (
                self._depth * under.rows * (costs.box_row + under.columns * self._pixel * pace)
            )
        _, _, height, width = problem.output_shape
        cycles *= self._planes * height * width / (box.rows * box.columns)
        byte = costs.walk_byte if self._way.loop == "walk" else costs.stencil_byte
        cycles += self._tasks * costs.box_task + problem.moved_bytes * byte
        cycles += timing.activation_cycles(self._device, problem)
        return timing.seconds(self._device, cycles, self._tasks)

    def _pass_cycles(self, rows: int, kernel: tuple[int, int], stride: tuple[int, int]) -> float:
        """Of one filter on one box."""
        lanes, pixel, columns = self._device.lanes, self._pixel, self._box.columns
        costs = self._device.costs
        if self._way.loop == "walk":
            slowdown = 2 if columns > 256 else 1  # long rows do not fit L1 a band at a time
            row = costs.walk_row * (1 + stride[0]) * slowdown
            return ceil_div(columns, lanes) * (rows + 2) * row + costs.walk_box
        spread = 2 if pixel == 1 and stride[1] == 2 else 1
        if stride[1] == spread and self._way.channels in (0, pixel):
            vectors = ceil_div(columns * pixel, lanes)
        else:
            vectors = columns * ceil_div(pixel, lanes)
        height = self._form(kernel, stride).height
        lines = (self._band - 1) * (stride[0] if height > 1 else 1) + height
        loads = (
            lines * (costs.stencil_load if spread == 1 else costs.stencil_spread_load) + height / 2
        )
        column = max(self._band * height * costs.fma, loads, costs.fma_latency * height)
        column += costs.stencil_column
        passes = self._depth * kernel[0] // height
        tile = passes * kernel[1] * column + self._band + costs.stencil_tile
        if self._way.channels > 3 * _CHANNEL_BLOCK:  # the weights no longer stay in L1
            tile *= costs.stencil_many_channels
        if _rows_collide(self._problem, self._way.channels) and self._reads_in_place:
            tile *= max(1, (lines + self._band) / 9)
        elif pixel > 1:
            tile *= blocking.cache_crowding(self._problem, lines * kernel[1] + self._band)
        if pixel > 1 and pixel % lanes:  # every other load and store straddles two cache lines
            tile *= costs.stencil_unaligned
        band = vectors * tile + 2 * passes * lines + costs.stencil_band
        return ceil_div(rows, self._band) * band + costs.stencil_box
