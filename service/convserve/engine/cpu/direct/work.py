"""How native/direct/ takes a problem: its boxes and their cost."""

from typing import NamedTuple

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import blocking, timing
from convserve.engine.cpu.blocking import Box
from convserve.engine.cpu.gemm.packing import pack_launch
from convserve.engine.cpu.runtime import arguments
from convserve.engine.cpu.runtime.arguments import has_plain_epilogue
from convserve.engine.cpu.runtime.launch import Launch, packed, recipe, shared
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_WINDOW_KB = (16, 64)


class Panels(NamedTuple):
    window_kb: int  # of staged input
    split: str  # what the threads share out: whole "groups", or a group's "rows" or "outputs"
    points: int = 1  # of Winograd's transform


def _tile(problem: Convolve, device: Target) -> tuple[int, int, int]:
    """A register tile's outputs, the pixels that a row is rounded up to, and its vectors."""
    if problem.dst.layout == "nchw":
        outputs, vectors = device.library.figures("direct_planar_tile")
        return outputs, device.lanes, outputs * vectors
    pixels, vectors = device.library.figures("direct_interleaved_tile")
    return vectors * device.lanes, pixels, pixels * vectors


def panel_width(problem: Convolve, device: Target) -> int:
    return _tile(problem, device)[0]


class PanelWork:
    @classmethod
    def ways(cls, problem: Convolve, device: Target, points: int = 1) -> list[Panels]:
        """Those that differ on this problem."""
        splits = ["groups"] if problem.groups > 1 else []
        splits += ["rows", "outputs"] if device.threads > 1 or not splits else []
        distinct: dict[tuple[int, ...], Panels] = {}
        for way in (Panels(size, split, points) for split in splits for size in _WINDOW_KB):
            work = cls(problem, way, device)
            if work._shares not in distinct and work._launch().scratch <= blocking.MOST_SCRATCH:
                distinct[work._shares] = way
        return list(distinct.values())

    def __init__(self, problem: Convolve, way: Panels, device: Target) -> None:
        self._problem, self._way, self._device = problem, way, device
        self._planar = problem.dst.layout == "nchw"
        self._width, self._pixels, self._sums = _tile(problem, device)
        self._costs = device.costs
        self._depth = problem.in_channels // problem.groups
        self._outputs = problem.out_channels // problem.groups
        self._box = self._fit_box()
        box_count = problem.input_shape[0] * self._box.count(problem)
        parts = ceil_div(blocking.wanted_tasks(device), box_count)
        groups = ceil_div(problem.groups, parts)
        parts = ceil_div(parts, problem.groups) if way.split == "outputs" else 1
        outputs = round_up(ceil_div(self._outputs, parts), self._width)
        self._shares = *self._box, groups, outputs
        self._slices = ceil_div(self._outputs, outputs)
        self._tasks = box_count * ceil_div(problem.groups, groups) * self._slices

    @property
    def _band(self) -> int:
        """The output rows that are computed together."""
        return 1

    @property
    def _operations(self) -> int:
        return self._problem.operations

    @property
    def _taps(self) -> int:
        return self._problem.fan_in

    def _fit_box(self) -> Box:
        problem, way = self._problem, self._way
        wanted = ceil_div(blocking.wanted_tasks(self._device), problem.input_shape[0])
        least = wanted if way.split == "rows" else 1
        row_bytes = 4 * self._depth * problem.stride[0] * problem.stride[1]

        def fits(box: Box) -> bool:
            small = row_bytes * box.rows * box.columns <= way.window_kb << 10
            narrow = box.rows == self._band and box.columns <= 16 * self._pixels
            return narrow or (small and box.count(problem) >= least)

        return blocking.fit_box(problem, Box(self._band, self._pixels), 64 * self._pixels, fits)

    def _window(self) -> Box:
        """One phase of one channel."""
        rows, columns = self._box.under(self._problem)
        return Box(rows, ceil_div(columns, self._problem.stride[1]))

    def _arguments(self) -> Fields:
        problem, (rows, columns, groups, outputs) = self._problem, self._shares
        return {
            **arguments.convolution(problem),
            **arguments.weights(problem),
            **({"weight": shared(0)} if problem.call_weights else {}),
            "planar": self._planar,
            "box_rows": rows,
            "box_columns": columns,
            "groups": groups,
            "outputs": outputs,
        }

    def _kernel(self) -> tuple[str, Fields]:
        return "direct", self._arguments()

    def _launch(self, stage: str = "") -> Launch:
        detail = f"boxes of {self._box.rows}x{self._box.columns}"
        library = self._device.library
        return library.launch(*self._kernel(), self._tasks, self._operations, stage, detail)

    def recipe(self, stage: str) -> Recipe:
        problem, device = self._problem, self._device
        if not problem.call_weights:
            return recipe(device.threads, [self._launch(stage)])
        buffers = arguments.weights(problem)["weight"], shared(0)
        pack = pack_launch(device, problem, self._width, buffers)
        nbytes = 4 * pack.tasks * self._width * problem.fan_in
        return recipe(device.threads, [pack, self._launch(stage)], [nbytes])

    def seconds(self) -> float:
        problem, box = self._problem, self._box
        batch, _, height, width = problem.output_shape
        panels = ceil_div(self._outputs, self._width)
        cycles = panels * self._panel_cycles() + self._slices * self._staging_cycles()
        cycles += self._costs.direct_box
        share = (
            round_up(height, self._band) * width / (round_up(box.rows, self._band) * box.columns)
        )
        cycles *= batch * problem.groups * share
        cycles += self._tasks * self._costs.box_task + self._memory_cycles()
        busy = timing.seconds(self._device, cycles, self._tasks)
        nbytes = 4 * problem.groups * panels * self._width * self._way.points * self._taps
        return timing.with_weights(self._device, problem, busy, nbytes, batch * box.count(problem))

    def _memory_cycles(self) -> float:
        """Stores hide behind the arithmetic. The staging's loads do not."""
        read = self._problem.reads[0].own_bytes * self._costs.direct_read_byte
        return read + self._problem.writes.own_bytes * self._costs.direct_write_byte

    def _staging_cycles(self) -> float:
        problem, (rows, columns) = self._problem, self._window()
        runs = problem.stride[1] <= 2 and (problem.src.layout == "nchw" or problem.in_channels == 1)
        costs, phases = self._costs, problem.stride[1]
        pace = costs.box_copy * phases / self._device.lanes if runs else costs.box_gather
        return self._depth * phases * (rows * (columns * pace + costs.box_row) + costs.direct_plane)

    def _finish_cycles(self) -> float:
        quick = has_plain_epilogue(self._problem) and not self._problem.residual
        return self._costs.direct_finish if quick else self._costs.direct_slow_finish

    def _vectors(self, pixels: int) -> int:
        """Of sums, for a panel's outputs on a row of pixels."""
        return round_up(pixels, self._pixels) * self._width // self._device.lanes

    def _panel_cycles(self) -> float:
        vectors = self._box.rows * self._vectors(self._box.columns)
        vectors = round_up(vectors, self._sums)
        each = self._problem.fan_in * self._costs.direct_fma + 1 + self._finish_cycles()
        return vectors * each + self._costs.direct_panel


class WinogradPanelWork(PanelWork):
    def _kernel(self) -> tuple[str, Fields]:
        fields = {"share": self._arguments(), "direct_weight": packed(2)}
        return f"direct_winograd_{self._way.points}_{self._band}", fields

    @property
    def _band(self) -> int:
        return self._way.points + 1 - ceil_div(self._problem.kernel[0], self._problem.stride[0])

    @property
    def _bands(self) -> int:
        return ceil_div(self._box.rows, self._band)

    @property
    def _taps(self) -> int:
        """Of one point's product."""
        return self._depth * self._problem.stride[0] * self._problem.kernel[1]

    @property
    def _operations(self) -> int:
        batch, channels, height, width = self._problem.output_shape
        products = self._way.points * ceil_div(height, self._band) * self._taps
        return 2 * batch * channels * width * products

    def _window(self) -> Box:
        rows = ((self._bands - 1) * self._band + self._way.points) * self._problem.stride[0]
        return super()._window()._replace(rows=rows)

    def _spectrum(self) -> int:
        phases = self._problem.stride[0] * self._problem.stride[1]
        return self._depth * phases * self._bands * self._window().columns

    def _memory_cycles(self) -> float:
        """The stores come in bursts, once a panel's products are done, and few taps hide little."""
        bursts = self._problem.writes.own_bytes / (4 * self._taps) * max(self._device.lanes / 8, 1)
        return super()._memory_cycles() + bursts

    def _staging_cycles(self) -> float:
        vectors = self._spectrum() / self._device.lanes
        return super()._staging_cycles() + vectors * self._way.points * self._costs.direct_transform

    def _panel_cycles(self) -> float:
        points, box = self._way.points, self._box
        products = self._vectors((self._bands - 1) * self._window().columns + box.columns)
        finished = self._vectors(box.columns) * (
            self._bands * points + box.rows * self._finish_cycles()
        )
        each = self._taps * self._costs.direct_fma + 1
        return points * (products * each + self._costs.direct_panel) + finished
