"""Box filters, and the max or min of a window, in a time that does not depend on its size."""

from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend import filters
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.filter import planes
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    WEIGHT,
    Arguments,
    Launch,
    Options,
    epilogue_arguments,
    scratch,
)
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve, Pool
from convserve.ir.tensors import ceil_div


def _row_values(sizes: Sizes) -> int:
    """In one padded row of every image."""
    return sizes.images * sizes.groups * (sizes.out_width + sizes.kernel_x - 1)


def _band_rows(sizes: Sizes) -> int:
    blocks = max(1, planes.SCRATCH_BYTES // (8 * _row_values(sizes) * sizes.kernel_y))
    return min(blocks * sizes.kernel_y, sizes.out_height)


def _items(sizes: Sizes, rows: int) -> tuple[int, int]:
    """Of the pass down a band, and of the pass across."""
    blocks = sizes.images * sizes.groups * rows * ceil_div(sizes.out_width, sizes.kernel_x)
    return _row_values(sizes) * ceil_div(rows, sizes.kernel_y), blocks


def _seconds(sizes: Sizes, moved: int, device: Target) -> float:
    rows = _band_rows(sizes)
    bands, values = ceil_div(sizes.out_height, rows), _row_values(sizes) * rows
    work, traffic = 8 * device.costs.filter_load * values, 16 * values + moved / bands / 2
    return bands * sum(device.seconds(work, traffic, items) for items in _items(sizes, rows))


def _recipe(sizes: Sizes, options: Options, epilogue: Arguments) -> Recipe:
    launches, band = [], _band_rows(sizes)
    weight = None if options["SIGN"] else WEIGHT
    for first in range(0, sizes.out_height, band):
        rows = min(band, sizes.out_height - first)
        place = *planes.arguments(sizes), first, rows
        passes: dict[str, Arguments] = {
            "down": (INPUT, weight, scratch(0), *place),
            "across": (scratch(0), scratch(1), OUTPUT, *place, *epilogue),
        }
        for (function, arguments), items in zip(passes.items(), _items(sizes, rows), strict=True):
            launch = Launch(
                file="filter/running",
                function=function,
                options=options,
                arguments=arguments,
                grid=(items,),
                stage="compute",
                operations=3 * _row_values(sizes) * rows,
            )
            launches.append(launch)
    return Recipe(tuple(launches), (4 * _row_values(sizes) * band,) * 2)


class RunningSum(Algorithm[Convolve, None, Target]):
    name = "running_sum"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        return filters.is_box(problem) and planes.is_unblocked(problem)

    def variants(self, problem: Convolve, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: Convolve, variant: None, device: Target) -> float:
        return _seconds(Sizes.of(problem), problem.moved_bytes, device)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: None, device: Target
    ) -> list[Array]:
        return filters.box_weights(*constants)

    def plan(self, problem: Convolve, variant: None, device: Target) -> Recipe:
        sizes = Sizes.of(problem)
        options = planes.options(problem, sizes, problem.activation) | {"SIGN": 0}
        return _recipe(sizes, options, epilogue_arguments(problem))


def _pool_sizes(problem: Pool) -> Sizes:
    images, channels, *size = problem.input_shape
    (down, across), (top, left, _, _) = problem.kernel, problem.pads
    height, width = problem.output_shape[2:]
    return Sizes(images, size[0], size[1], height, width, top, left, channels, 1, 1, down, across)


class RunningExtreme(Op[Pool]):
    name = "running_extreme"
    solves = Pool

    def usable(self, problem: Pool, device: Target) -> bool:
        return filters.is_running_extreme(problem) and planes.is_unblocked(problem)

    def cost(self, problem: Pool, variant: None, device: Target) -> float:
        return _seconds(_pool_sizes(problem), problem.moved_bytes, device)

    def plan(self, problem: Pool, variant: None, device: Target) -> Recipe:
        sizes = _pool_sizes(problem)
        options = planes.options(problem, sizes) | {"SIGN": problem.sign}
        return _recipe(sizes, options, (None, None, 0.0, 0.0))
