"""Direct convolution on register tiles: the general form, the 1x1 form and the depthwise form."""

from collections.abc import Sequence

from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.edge.shared import Buffers, access_cost
from convserve.engine.opencl.edge.tiled import Shape, Tile, Tiled
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_PIXELS = ((1, 1), (1, 2), (1, 4), (2, 1), (4, 1), (2, 2))


def _multiply_cost(tile: Tile, costs: Costs) -> float:
    return tile.channels * (4 * tile.pixels + costs.tile_weight_load)


def _row_loads(problem: Convolve, tile: Tile) -> int:
    """Input pixels for one row of taps. Only a compiled-in window shares them between taps."""
    taps = problem.kernel[1]
    reach = (tile.columns - 1) * problem.stride[1] + (taps - 1) * problem.dilation[1] + 1
    return tile.rows * (min(taps * tile.columns, reach) if tile.fixed else taps * tile.columns)


class Direct(Tiled):
    """Takes every problem."""

    name = "direct"
    common_kernels = ((3, 3),)
    likely_shapes = (8, 1, 4), (4, 1, 4), (4, 1, 1)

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

    def item_cost(self, problem: Convolve, tile: Tile, costs: Costs) -> float:
        (_, inputs, rows, columns), loads = problem.weight_shape, _row_loads(problem, tile)
        if self.lanewise(problem):
            row = inputs * (
                columns * (costs.tile_weight_load + 4 * tile.pixels) + loads * costs.tile_gather
            )
        else:
            load = access_cost(problem.src, costs) + costs.tile_zero_choice
            row = ceil_div(inputs, 4) * (columns * _multiply_cost(tile, costs) + loads * load)
        return rows * (row + loads * costs.tile_address)

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        if self.lanewise(problem):
            return self.describe("depthwise", problem, tile, buffers, GATHER=1)
        return self.describe("direct", problem, tile, buffers)


class Pointwise(Tiled):
    name = "pointwise"
    layout = "nc4hw4"
    likely_shapes = (8, 1, 4), (4, 1, 4), (4, 1, 1)

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.kernel == (1, 1) and problem.groups == 1 and not any(problem.pads)

    def lanewise(self, problem: Convolve) -> bool:
        return False

    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        return [(channels, 1, columns) for channels in (4, 8) for columns in (1, 2, 4)]

    def tiles(self, problem: Convolve, tile: Tile) -> int:
        images, _, height, width = problem.output_shape
        return images * ceil_div(height * width, tile.columns)

    def item_cost(self, problem: Convolve, tile: Tile, costs: Costs) -> float:
        step = _multiply_cost(tile, costs) + tile.pixels * access_cost(problem.src, costs)
        return ceil_div(problem.in_channels, 4) * step

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        return self.banked_launch(problem, tile, buffers, banked=False)

    def banked_launch(
        self, problem: Convolve, variant: Tile, buffers: Buffers, banked: bool
    ) -> Launch:
        bank_step = self.weight_count(problem) if banked else 0
        return self.describe("pointwise", problem, variant, buffers, bank_step)


class Depthwise(Tiled):
    name = "depthwise"
    common_kernels = (3, 3), (5, 5), (7, 7)
    likely_shapes = (4, 2, 4), (4, 1, 2)

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.groups == problem.in_channels == problem.out_channels

    def lanewise(self, problem: Convolve) -> bool:
        return True

    def shapes(self, problem: Convolve) -> Sequence[Shape]:
        return [(4, *pixels) for pixels in (*_PIXELS, (2, 4))]

    def item_cost(self, problem: Convolve, tile: Tile, costs: Costs) -> float:
        rows, columns = problem.kernel
        loads = _row_loads(problem, tile) * (access_cost(problem.src, costs) + costs.tile_address)
        return rows * (columns * (costs.tile_weight_load + 4 * tile.pixels) + loads)

    def launch(self, problem: Convolve, tile: Tile, buffers: Buffers) -> Launch:
        return self.describe("depthwise", problem, tile, buffers, GATHER=0)
