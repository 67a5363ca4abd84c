"""How native/stencil/ takes a problem: its boxes, scratch and cost."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import blocking, cost
from convserve.engine.cpu.blocking import Box
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import INPUT, Launch, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_UNROLLED_HEIGHTS = (2, 3, 5, 7)
_LOOPS = ("tall", "short", "walk")  # in the order of the C++ enum
_WIDEST_ROW = 2048  # items
_BOX_ITEMS = 1 << 15
_CHANNEL_BLOCK = 64


class Bands(NamedTuple):
    loop: str  # "tall" or "short" bands of rows, or the "walk" of a 3x3 filter down its columns
    channels: int = 0  # of an nhwc pixel to take at a time; 0 to take one plane at a time
    staged: bool = False  # copy the input even if it could be read in place


def bands(problem: Convolve, device: Target, separable: bool = False) -> list[Bands]:
    """The ways that can take this problem. There are none if its filters are too large."""
    strict = problem.precision == "fp32-strict"
    if problem.kernel[1] > (blocking.LONGEST_STRICT_SUM if strict else blocking.LONGEST_SUM):
        return []

    def fitting(channels: list[int]) -> list[Bands]:
        ways = [Bands(loop, count) for count in channels for loop in ("tall", "short")]
        ways += [Bands("tall", count, True) for count in channels if _rows_collide(problem, count)]
        if channels == [0] and not separable and _can_walk(problem):
            ways.append(Bands("walk"))
        return [
            it
            for it in ways
            if Stencil(problem, it, device, separable).scratch <= blocking.MOST_SCRATCH
        ]

    return fitting(list(_pixel_shares(problem))) or fitting([0])


def _rows_collide(problem: Convolve, interleaved: int) -> bool:
    """Whether all of the input's rows fall into the same set of L1."""
    return problem.input_shape[3] * (problem.in_channels if interleaved else 1) % 1024 == 0


def _can_walk(problem: Convolve) -> bool:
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
        self._tallest = 14 if device.registers >= 32 else 7
        rows = self._tallest if problem.stride == (1, 1) else 7
        self._band = ceil_div(rows, 2) if way.loop == "short" else rows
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

    @property
    def scratch(self) -> int:
        problem, box, pixel, lanes = self._problem, self._box, self._pixel, self._device.lanes
        under = box.under(problem)
        window_pitch, pitch = (round_up(it.columns * pixel, lanes) for it in (under, box))
        may_stage = not self._reads_in_place or pixel % lanes or problem.padding_mode != "zeros"
        one_pass = 4 * self._depth * problem.kernel[0] * self._tallest, pitch, window_pitch
        taps = max(problem.kernel) if self._separable else problem.fan_in
        return blocking.scratch_bytes(
            self._depth * under.rows * window_pitch if may_stage else 0,
            0 if self._writes_in_place else box.rows * pitch,
            0 if self.is_spread else (taps + 1) * self._period,
            *one_pass,
            *((under.rows * pitch, *one_pass) if self._separable else ()),
        )

    def _unrolled_height(self, kernel: tuple[int, int], stride: tuple[int, int]) -> int:
        """The rows of the filter that one pass takes, as `sweep_form` chooses."""
        unrolls = (
            kernel[0] in _UNROLLED_HEIGHTS
            and self._problem.dilation[0] == 1
            and self._depth * kernel[0] * kernel[1] <= blocking.LONGEST_STRICT_SUM
            and (stride[0] == 2 or (stride[0] == 1 and (self._pixel > 1 or stride[1] != 2)))
        )
        return kernel[0] if unrolls else 1

    def spread(self, weight: Array, bias: Array) -> Array:
        """An nhwc filter as `Stencil::spread` would lay it out."""
        channels, _, _, across = weight.shape
        height = self._unrolled_height(self._problem.kernel, self._problem.stride)
        taps = weight.reshape(channels, -1, height, across).transpose(1, 3, 2, 0)
        rows = np.vstack([bias, taps.reshape(-1, channels)])
        lanes = np.arange(self._period).reshape(-1, self._device.lanes)
        return rows.take(lanes, axis=1, mode="wrap").transpose(1, 0, 2)

    @property
    def packing(self) -> tuple[int, int] | None:
        height = self._unrolled_height(self._problem.kernel, self._problem.stride)
        return (height, self._period) if self.is_spread else None

    @property
    def growth(self) -> float:
        return self._period / self._pixel if self.is_spread else 1.0

    def recipe(self, stage: str) -> Recipe:
        problem, way, box = self._problem, self._way, self._box
        weight, bias = arguments.weights(problem)
        taps = sum(problem.kernel) if self._separable else problem.fan_in
        launch = Launch(
            kernel="stencil",
            arguments=(
                *arguments.view(INPUT, problem.reads[0]),
                *arguments.geometry(problem),
                *(weight, packed(2) if self._separable else None, bias, int(self.is_spread)),
                *arguments.epilogue(problem),
                *(self._pixel, *box, self._planes_per_task),
                *(_LOOPS.index(way.loop), max(way.channels, 1), int(self._reads_in_place)),
            ),
            tasks=self._tasks,
            stage=stage,
            operations=problem.operations // problem.fan_in * taps,
            scratch=self.scratch,
            detail=f"boxes of {box.rows}x{box.columns}",
        )
        return recipe(self._device.threads, [launch])

    def seconds(self) -> float:
        problem, box = self._problem, self._box
        (down, across), (step_down, step_across) = problem.kernel, problem.stride
        under = box.under(problem)
        if self._separable:
            cycles = self._pass_cycles(under.rows, (1, across), (1, step_across))
            cycles += self._pass_cycles(box.rows, (down, 1), (step_down, 1))
        else:
            cycles = self._pass_cycles(box.rows, problem.kernel, problem.stride)
        if not self._writes_in_place:
            pace = 3 / self._device.lanes if self._writes_runs else 12
            cycles += box.rows * box.columns * self._pixel * pace
        cycles *= problem.out_channels // problem.groups
        if not self._reads_in_place or problem.padding_mode != "zeros":
            pace = 1.5 / self._device.lanes if self._reads_runs else 2
            cycles += self._depth * under.rows * (10 + under.columns * self._pixel * pace)
        _, _, height, width = problem.output_shape
        cycles *= self._planes * height * width / (box.rows * box.columns)
        bytes_per_cycle = 32 if self._way.loop == "walk" else 48
        cycles += self._tasks * blocking.TASK_CYCLES + problem.moved_bytes / bytes_per_cycle
        return cost.seconds(self._device, cycles, self._tasks)

    def _pass_cycles(self, rows: int, kernel: tuple[int, int], stride: tuple[int, int]) -> float:
        """Of one filter on one box."""
        lanes, pixel, columns = self._device.lanes, self._pixel, self._box.columns
        if self._way.loop == "walk":
            slowdown = 2 if columns > 256 else 1  # long rows do not fit L1 a band at a time
            return ceil_div(columns, lanes) * (rows + 2) * (3 + 3 * stride[0]) * slowdown + 130
        spread = 2 if pixel == 1 and stride[1] == 2 else 1
        if stride[1] == spread and self._way.channels in (0, pixel):
            vectors = ceil_div(columns * pixel, lanes)
        else:
            vectors = columns * ceil_div(pixel, lanes)
        height = self._unrolled_height(kernel, stride)
        lines = (self._band - 1) * (stride[0] if height > 1 else 1) + height
        loads = lines * (0.8 if spread == 1 else 1.8) + height / 2
        column = max(self._band * height / 2, loads, 4 * height) + 2
        passes = self._depth * kernel[0] // height
        tile = passes * kernel[1] * column + self._band + 6
        if self._way.channels > 3 * _CHANNEL_BLOCK:  # the weights no longer stay in L1
            tile *= 1.1
        if _rows_collide(self._problem, self._way.channels) and self._reads_in_place:
            tile *= max(1, (lines + self._band) / 9)
        if pixel > 1 and pixel % lanes:  # every other load and store straddles two cache lines
            tile *= 1.3
        return ceil_div(rows, self._band) * (vectors * tile + 2 * passes * lines + 30) + 40
