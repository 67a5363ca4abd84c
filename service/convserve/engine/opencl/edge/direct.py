"""Direct convolution on register tiles: the general form, the 1x1 form and the depthwise form."""

import math
from collections.abc import Sequence

from convserve.engine.opencl.edge.shared import Buffers, access_cost
from convserve.engine.opencl.edge.tiled import Shape, Tile, Tiled
from convserve.engine.opencl.launch import Launch
from convserve.engine.opencl.traits import Target
from convserve.engine.problems import Convolve
from convserve.engine.tensors import ceil_div

_PIXELS = ((1, 1), (1, 2), (1, 4), (2, 1), (4, 1), (2, 2))
_WEIGHT_LOAD = 4.0  # in multiply-adds; cheap, since neighbouring items load the same
_ADDRESS = 8.0  # of one input pixel, with its padding


def _step_cost(problem: Convolve, tile: Tile) -> float:
    """Of `multiply` and its loads."""
    return tile.channels * (4 * tile.pixels + _WEIGHT_LOAD) + tile.pixels * access_cost(problem.src)


class Direct(Tiled):
    """Takes every problem."""

    name = "direct"
    likely_shapes = (8, 1, 4), (4, 1, 2)

    def usable(self, problem: Convolve, device: Target) -> bool:
        return True

    def lanewise(self, problem: Convolve) -> bool:
        ragged = problem.weight_shape[1] % 4 or problem.out_channels // problem.groups % 4
        return problem.groups > 1 and bool(ragged)

    def takes_half(self, problem: Convolve, device: Target) -> bool:
        return super().takes_half(problem, device) and not self.lanewise(problem)

    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        wide = problem.groups == 1 or problem.out_channels // problem.groups % 8 == 0
        channels = (4, 8) if wide and not self.lanewise(problem) else (4,)
        return [(count, *pixels) for count in channels for pixels in _PIXELS]

    def item_cost(self, problem: Convolve, tile: Tile) -> float:
        inputs = problem.weight_shape[1]
        if self.lanewise(problem):
            tap = inputs * (_WEIGHT_LOAD + tile.pixels * 28)
        else:
            tap = ceil_div(inputs, 4) * (_step_cost(problem, tile) + 4 * tile.pixels)
        return math.prod(problem.kernel) * (tap + tile.pixels * _ADDRESS)

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        if self.lanewise(problem):
            return self.describe("depthwise", problem, tile, buffers, GATHER=1)
        return self.describe("direct", problem, tile, buffers)


class Pointwise(Tiled):
    name = "pointwise"
    layout = "nc4hw4"
    likely_shapes = (8, 1, 4), (4, 1, 2)

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.kernel == (1, 1) and problem.groups == 1 and not any(problem.pads)

    def lanewise(self, problem: Convolve) -> bool:
        return False

    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        return [(channels, 1, columns) for channels in (4, 8) for columns in (1, 2, 4)]

    def tiles(self, problem: Convolve, tile: Tile) -> int:
        images, _, height, width = problem.output_shape
        return images * ceil_div(height * width, tile.columns)

    def item_cost(self, problem: Convolve, tile: Tile) -> float:
        return ceil_div(problem.in_channels, 4) * _step_cost(problem, tile)

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        return self.banked_launch(problem, tile, buffers, banked=False)

    def banked_launch(
        self, problem: Convolve, variant: Tile, buffers: Buffers, banked: bool
    ) -> Launch:
        bank_step = self.weight_count(problem) if banked else 0
        return self.describe("pointwise", problem, variant, buffers, bank_step)


class Depthwise(Tiled):
    name = "depthwise"
    likely_shapes = ((4, 1, 4),)

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.groups == problem.in_channels == problem.out_channels

    def lanewise(self, problem: Convolve) -> bool:
        return True

    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        return [(4, *pixels) for pixels in (*_PIXELS, (2, 4))]

    def variants(self, problem: Convolve, device: Target) -> Sequence[Tile]:
        # Loads are all its cost, and only a compiled-in window shares them between taps.
        common = problem.kernel in ((3, 3), (5, 5), (7, 7))
        return [it._replace(fixed=common) for it in super().variants(problem, device)]

    def item_cost(self, problem: Convolve, tile: Tile) -> float:
        rows, columns = problem.kernel
        loads = columns * tile.columns
        if tile.fixed:
            reach = (tile.columns - 1) * problem.stride[1] + (columns - 1) * problem.dilation[1] + 1
            loads = min(loads, reach)
        load = access_cost(problem.src) + _ADDRESS
        return rows * (columns * (_WEIGHT_LOAD + 4 * tile.pixels) + tile.rows * loads * load)

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        return self.describe("depthwise", problem, tile, buffers, GATHER=0)
