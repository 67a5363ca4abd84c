"""Direct convolution where a group has few input channels: stems, image filters, ResNeXt."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from convserve.engine.algorithm import Algorithm, Recipe
from convserve.engine.cpu import arguments, boxes, cost
from convserve.engine.cpu.boxes import Box
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.launch import INPUT, Launch, packed, recipe, shared
from convserve.engine.cpu.stencil import Bands, Stencil, bands
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div, round_up
from convserve.model.checks import Array

_FEW_OUTPUTS = 16  # with more, a register tile of several outputs always wins


class Panels(NamedTuple):
    window_kb: int  # of staged input
    split: str = "groups"  # what the threads share out: whole groups, a group's rows, its outputs


Variant = Panels | Bands


class Direct(Algorithm[Convolve, Variant, CpuDevice]):
    """Panels of several outputs at once, or for very few outputs the unrolled stencil."""

    name = "direct"
    solves = Convolve

    def takes(self, problem: Convolve) -> bool:
        return problem.groups == 1

    def usable(self, problem: Convolve, device: CpuDevice) -> bool:
        short = problem.fan_in <= boxes.LONGEST_STRICT_SUM
        return short and self.takes(problem) and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: CpuDevice) -> list[Variant]:
        splits = ["groups"] if problem.groups > 1 else []
        splits += ["rows", "outputs"] if device.threads > 1 or not splits else []
        ways = [Panels(size, split) for split in splits for size in (16, 96)]
        tilings = {_Tiling(problem, way, device).shares: way for way in reversed(ways)}
        found: list[Variant] = [
            way
            for way in tilings.values()
            if _Tiling(problem, way, device).scratch <= boxes.MOST_SCRATCH
        ]
        if problem.out_channels // problem.groups < _FEW_OUTPUTS:
            found += bands(problem, device)
        return found

    def cost(self, problem: Convolve, variant: Variant, device: CpuDevice) -> float:
        return _layout(problem, variant, device).seconds()

    def packing(self, problem: Convolve, variant: Variant, device: CpuDevice) -> Hashable:
        if isinstance(variant, Bands):
            return None
        return "panels", problem.groups, _Tiling(problem, variant, device).width

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Variant, device: CpuDevice
    ) -> list[Array]:
        weight, bias = constants
        if isinstance(variant, Panels):
            weight = pack_panels(weight, problem.groups, _Tiling(problem, variant, device).width)
        return [weight, bias]

    def growth(self, problem: Convolve, variant: Variant, device: CpuDevice) -> float:
        outputs = problem.out_channels // problem.groups
        width = 1 if isinstance(variant, Bands) else _Tiling(problem, variant, device).width
        return round_up(outputs, width) / outputs

    def plan(self, problem: Convolve, variant: Variant, device: CpuDevice) -> Recipe:
        return _layout(problem, variant, device).recipe(self.name)


class Grouped(Direct):
    """Threaded across groups, or within each, as the variant says."""

    name = "grouped"

    def takes(self, problem: Convolve) -> bool:
        return 1 < problem.groups < max(problem.in_channels, problem.out_channels)


def pack_panels(weight: Array, groups: int, width: int) -> Array:
    """[group][panel][tap][channel][output in panel]; spare outputs are zero."""
    filters = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].size)
    filters = np.pad(filters, [(0, 0), (0, -filters.shape[1] % width), (0, 0), (0, 0)])
    return filters.reshape(groups, -1, width, *filters.shape[2:]).transpose(0, 1, 4, 3, 2)


def _layout(problem: Convolve, variant: Variant, device: CpuDevice) -> "Stencil | _Tiling":
    if isinstance(variant, Bands):
        return Stencil(problem, variant, device)
    return _Tiling(problem, variant, device)


class _Tiling:
    """How native/direct.cpp takes a problem."""

    def __init__(self, problem: Convolve, way: Panels, device: CpuDevice) -> None:
        self._problem, self._device = problem, device
        self._planar = problem.dst.layout == "nchw"
        self.width = device.registers // 4 if self._planar else 2 * device.lanes
        self._pixels = device.lanes if self._planar else device.registers * 3 // 8
        self._depth = problem.in_channels // problem.groups
        self._outputs = problem.out_channels // problem.groups
        batch, wanted = problem.input_shape[0], boxes.wanted_tasks(device)
        least = ceil_div(wanted, batch) if way.split == "rows" else 1
        # The rows that a box shares with the next do not count, or none would ever fit.
        halo = self._window(Box(1, 1))
        self._box = boxes.fit_box(
            problem,
            Box(1, self._pixels),
            widest=64 * self._pixels,
            fits=lambda box: (
                4 * (self._window(box) - halo) <= way.window_kb << 10
                and box.count(problem) >= least
            ),
        )
        parts = ceil_div(wanted, batch * self._box.count(problem))
        groups = ceil_div(problem.groups, parts)
        parts = ceil_div(parts, problem.groups) if way.split == "outputs" else 1
        outputs = round_up(ceil_div(self._outputs, parts), self.width)
        self.shares = *self._box, groups, outputs
        self._slices = ceil_div(self._outputs, outputs)
        self._tasks = batch * self._box.count(problem) * ceil_div(problem.groups, groups)
        self._tasks *= self._slices

    def _window(self, box: Box) -> int:
        under = box.under(self._problem)
        return self._depth * under.rows * round_up(under.columns, self._problem.stride[1])

    @property
    def scratch(self) -> int:
        window = self._window(self._box) + self._device.registers
        return boxes.scratch_bytes(self._device, window, self._problem.fan_in)

    def recipe(self, stage: str) -> Recipe:
        problem, launches, shared_bytes = self._problem, [], []
        weight, bias = packed(0), packed(1)
        if problem.call_weights:
            plain, bias = arguments.call_weights(problem)
            weight, panels = shared(0), problem.groups * ceil_div(self._outputs, self.width)
            sizes = self._outputs, self._depth, problem.fan_in // self._depth, self.width
            launches.append(
                Launch(
                    kernel="pack_weights",
                    arguments=(plain, weight, *sizes),
                    tasks=panels,
                    stage="pack_weights",
                    operations=0,
                )
            )
            shared_bytes.append(4 * panels * self.width * problem.fan_in)
        launches.append(
            Launch(
                kernel="direct",
                arguments=(
                    *arguments.view(INPUT, problem.reads[0]),
                    *arguments.geometry(problem),
                    *(weight, bias),
                    *arguments.epilogue(problem),
                    *(int(self._planar), *self.shares),
                ),
                tasks=self._tasks,
                stage=stage,
                operations=problem.operations,
                scratch=self.scratch,
                detail=f"boxes of {self._box.rows}x{self._box.columns}",
            )
        )
        return recipe(self._device.threads, launches, shared_bytes)

    def seconds(self) -> float:
        problem, box, device = self._problem, self._box, self._device
        batch, _, height, width = problem.output_shape
        units = box.rows * ceil_div(box.columns, self._pixels)
        tiles = (ceil_div(units, 3) if self._planar else units) * ceil_div(
            self._outputs, self.width
        )
        plain = problem.dst.dtype == "float32" and problem.activation.kind in ("none", "clip")
        vectors = device.registers * 3 // 4
        cycles = tiles * vectors * (problem.fan_in * 0.52 + (2 if plain else 12))
        runs = problem.stride[1] <= 2 and (problem.src.layout == "nchw" or problem.in_channels == 1)
        lines = self._depth * box.under(problem).rows * problem.stride[1]
        staging = self._window(box) * (1.5 / device.lanes if runs else 1.5) + 10 * lines
        cycles += staging * self._slices + 100
        cycles *= batch * problem.groups * height * width / (box.rows * box.columns)
        return cost.seconds(device, cycles + problem.moved_bytes / 128, self._tasks)
