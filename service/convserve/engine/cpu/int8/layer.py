"""What the int8 convolutions share: native/int8/layer.h's arguments, and the cut into tasks."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.int8 import edge_terms, pack_scaling
from convserve.engine.cpu import timing
from convserve.engine.cpu.blocking import even_part
from convserve.engine.cpu.runtime.arguments import view
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir.problems.quantised import QuantisedConvolve, Scaling
from convserve.ir.tensors import ceil_div, round_up

_AXIS = "size", "out_size", "taps", "stride", "dilation", "pad"
_LONGEST_TASK = 3e6  # cycles: another model's call may have to wait for one


class Split(NamedTuple):
    """A task's share: a box of one image, and some panels of one group."""

    rows: int
    columns: int
    panels: int

    @property
    def pixels(self) -> int:
        return self.rows * self.columns

    def staged(self, problem: QuantisedConvolve) -> tuple[int, int]:
        """The rows and columns of its patch."""
        axes = zip(self, problem.kernel, problem.stride, problem.dilation, strict=False)
        rows, columns = (
            n if taps == 1 else (n - 1) * stride + (taps - 1) * gap + 1
            for n, taps, stride, gap in axes
        )
        return rows, columns


class Blocking(NamedTuple):
    kib: int  # about what a task's own buffers may take


class Layer(Algorithm[QuantisedConvolve, Blocking, Target]):
    solves = QuantisedConvolve
    dtypes = ("uint8", "float32")
    takes_quantised = True
    takes_pitched = True
    stage = "gemm"

    _unit = 1  # a box's sides are multiples of this
    _sizes: tuple[int, ...]  # of Blocking.kib

    def __init__(self, name: str, kernel: str, feature: str = "") -> None:
        self.name, self._kernel = name, kernel
        self.requires = frozenset({feature} - {""})

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        typed = problem.writes.quantisation or problem.dst.dtype == "float32"
        return bool(typed) and problem.dst.layout == "nhwc"

    def variants(self, problem: QuantisedConvolve, device: Target) -> Sequence[Blocking]:
        return [Blocking(kib) for kib in self._sizes if kib << 10 <= device.l2_bytes] or [
            Blocking(self._sizes[0])
        ]

    def _groups(self, problem: QuantisedConvolve, device: Target) -> int:
        """As the kernel is told."""
        return 1

    @abstractmethod
    def _task_bytes(self, problem: QuantisedConvolve, split: Split, device: Target) -> int: ...

    @abstractmethod
    def _task_cycles(self, problem: QuantisedConvolve, split: Split, device: Target) -> float: ...

    @abstractmethod
    def _weight_bytes(self, problem: QuantisedConvolve, device: Target) -> int: ...

    @abstractmethod
    def _pack_weights(
        self, scaling: Scaling, problem: QuantisedConvolve, device: Target
    ) -> tuple[Array, int]:
        """With what staging takes off each code."""

    def _panels(self, problem: QuantisedConvolve, device: Target) -> int:
        return ceil_div(problem.out_channels // self._groups(problem, device), panel_of(device))

    def _tasks(self, problem: QuantisedConvolve, split: Split, device: Target) -> tuple[int, int]:
        """The boxes of all images, and the slices of all groups."""
        images, _, height, width = problem.output_shape
        boxes = images * ceil_div(height, split.rows) * ceil_div(width, split.columns)
        slices = ceil_div(self._panels(problem, device), split.panels)
        return boxes, slices * self._groups(problem, device)

    def _split(self, problem: QuantisedConvolve, variant: Blocking, device: Target) -> Split:
        unit, panels = self._unit, self._panels(problem, device)
        height, width = (round_up(n, unit) for n in problem.output_shape[2:])

        def shorter(split: Split) -> Split:
            """Long rows suit the prefetchers, but a flat box stages the most margin."""
            flat = problem.kernel[0] > 1 and split.columns > 8 * split.rows
            if split.rows > unit and not flat:
                most = split.rows * 3 // 4 // unit * unit
                return split._replace(rows=even_part(height, most, unit))
            most = split.columns * 3 // 4 // unit * unit
            return split._replace(columns=even_part(width, most, unit))

        split = Split(height, width, even_part(panels, max(1, 512 // panel_of(device))))
        while (
            self._task_bytes(problem, split, device) > variant.kib << 10
            and split[:2] != (unit,) * 2
        ):
            split = shorter(split)
        while split.panels > 1 and self._task_cycles(problem, split, device) > _LONGEST_TASK:
            split = split._replace(panels=even_part(panels, split.panels // 2))
        # Threads need enough tasks: cut whichever way repeats less work, while that pays.
        best = split
        while (
            device.threads > 1
            and math.prod(self._tasks(problem, split, device)) < 6 * device.threads
        ):
            narrower = split._replace(panels=even_part(panels, split.panels * 3 // 4))
            choices = {narrower, shorter(split) if split[:2] != (unit,) * 2 else split} - {split}
            if not choices:
                break
            split = min(sorted(choices), key=lambda it: self._seconds(problem, it, device))
            best = min(best, split, key=lambda it: self._seconds(problem, it, device))
        return best

    def _seconds(self, problem: QuantisedConvolve, split: Split, device: Target) -> float:
        costs, (boxes, slices) = device.costs, self._tasks(problem, split, device)
        cycles = self._task_cycles(problem, split, device) + costs.int8_task
        vectors = split.pixels * split.panels * panel_of(device) / device.lanes
        cycles += vectors * costs.int8_finish * (1 if problem.plain else 3)
        nbytes, tasks = self._weight_bytes(problem, device), boxes * slices
        spilt = self._task_bytes(problem, split, device) + nbytes / slices > device.l2_bytes * 0.75
        cycles += nbytes / slices * costs.last_cache_byte * spilt
        # The threads never end together: part of a task is lost.
        busy = timing.seconds(device, cycles * tasks, tasks)
        busy += (device.threads > 1) * cycles / costs.hertz / 4
        if not problem.cold_weights:
            return busy
        bandwidth = costs.memory_bytes_per_second * min(device.threads, 2)
        return max(busy + nbytes * costs.cold_byte_seconds / device.threads, nbytes / bandwidth)

    def cost(self, problem: QuantisedConvolve, variant: Blocking, device: Target) -> float:
        problem = problem.flattened()
        return self._seconds(problem, self._split(problem, variant, device), device)

    def packing(self, problem: QuantisedConvolve, variant: Blocking, device: Target) -> Hashable:
        return self.name, problem.dilation[1] == 1, self._skips_edges(problem, device)

    def growth(self, problem: QuantisedConvolve, variant: Blocking, device: Target) -> float:
        return self._weight_bytes(problem, device) / (problem.fan_in * problem.out_channels)

    def pack(
        self,
        constants: Sequence[Array],
        problem: QuantisedConvolve,
        variant: Blocking,
        device: Target,
    ) -> list[Array]:
        weights, centre = self._pack_weights(Scaling(*constants[:5]), problem, device)
        groups = self._groups(problem, device)
        starts, *rest = pack_scaling(constants, centre, groups, panel_of(device))
        starts += np.int32(self._bias(problem, device))
        if self._skips_edges(problem, device):
            starts = starts + edge_terms(constants, centre, groups, panel_of(device))
        return [weights, starts, *rest]

    def _skips_edges(self, problem: QuantisedConvolve, device: Target) -> bool:
        """As native/int8/edges.h does."""
        return False

    def _bias(self, problem: QuantisedConvolve, device: Target) -> int:
        """Added to each sum where that makes its conversion to float quicker."""
        in_registers = problem.plain and not self._leaves_zeros(problem, device)
        return device.library.figures("int8_bias")[0] * (in_registers and problem.small_sums)

    def _leaves_zeros(self, problem: QuantisedConvolve, device: Target) -> bool:
        """Whether weights are packed without their zero points, which the kernel then takes off."""
        return False

    def plan(self, problem: QuantisedConvolve, variant: Blocking, device: Target) -> Recipe:
        problem, groups = problem.flattened(), self._groups(problem, device)
        split = self._split(problem, variant, device)
        arguments = {
            "src": view(INPUT, problem.reads[0]),
            "dst": view(OUTPUT, problem.writes),
            "geometry": {
                "batch": problem.input_shape[0],
                "groups": groups,
                "channels": problem.in_channels // groups,
                "out_channels": problem.out_channels // groups,
                "y": dict(zip(_AXIS, problem.along(0), strict=True)),
                "x": dict(zip(_AXIS, problem.along(1), strict=True)),
                "padding": problem.padding_mode,
            },
            "weights": packed(0),
            "starts": packed(1),
            "multipliers": packed(2),
            "offsets": packed(3),
            "weight_zeros": packed(4) if self._leaves_zeros(problem, device) else None,
            "coding": packed(5),
            "mapped": problem.mapped,
            "plain": problem.plain,
            "biased": bool(self._bias(problem, device)),
            "skips_edges": self._skips_edges(problem, device),
            **split._asdict(),
        }
        tasks = math.prod(self._tasks(problem, split, device))
        detail = f"{tasks} x {split.rows}x{split.columns} pixels, {split.panels} panels"
        launch = device.library.launch(
            self._kernel, arguments, tasks, problem.operations, self.stage, detail
        )
        return recipe(device.threads, [launch])


def panel_of(device: Target) -> int:
    return device.library.figures("int8_panel")[0]


def staging_cycles(
    problem: QuantisedConvolve, split: Split, channels: int, device: Target
) -> float:
    (rows, columns), costs = split.staged(problem), device.costs
    if problem.src.layout != "nhwc" and problem.in_channels > 1:
        return rows * (costs.staged_row + columns * channels * costs.int8_gather)
    vectors = ceil_div(columns * channels, 2 * device.lanes)
    return rows * (costs.staged_row + vectors * costs.int8_stage)


def result_bytes(problem: QuantisedConvolve, split: Split, device: Target) -> int:
    """Of a task's results and its list of pixels."""
    raw = problem.asymmetric or not problem.plain
    return split.pixels * (16 + split.panels * panel_of(device) * (4 if raw else 1))
