"""The options and arguments that this family's kernels share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from convserve.checks import Array
from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.runtime.launch import (
    Argument,
    Launch,
    activation_options,
    form_options,
)
from convserve.engine.opencl.sizes import CHANNEL_FIELDS, IMAGE_FIELDS, Sizes
from convserve.engine.opencl.traits import Target, Traits
from convserve.ir.problems import Convolve
from convserve.ir.tensors import CHANNEL_BLOCKS, Form, ceil_div, round_up

V = TypeVar("V")

STRIP = 16
WIDEST_BLOCK = 16
_HALF_RUN = 16
_FLOAT_RUN = 64
# Plain sums this long keep the accuracy contract even when every rounding goes the same way.
_LONGEST_SUM = {"fp32-strict": _FLOAT_RUN, "fp32": 2560}


class Banked(Protocol[V]):
    """An algorithm that can give each image its own filters, and so serve as a batched GEMM."""

    layout: str

    def variants(self, problem: Convolve, device: Target) -> Sequence[V]: ...

    def refinements(self, problem: Convolve, variant: V, device: Target) -> Sequence[V]: ...

    def cost(self, problem: Convolve, variant: V, device: Target) -> float: ...

    def weight_type(self, problem: Convolve, variant: V) -> str: ...

    def pack_filters(self, weight: Array, problem: Convolve, variant: V) -> Array: ...

    def banked_launch(
        self, problem: Convolve, variant: V, buffers: "Buffers", banked: bool
    ) -> Launch: ...


class Buffers(NamedTuple):
    src: Argument
    weight: Argument
    dst: Argument
    epilogue: tuple[Argument, ...]


def size_options(problem: Convolve, fixed: bool) -> dict[str, int | str]:
    """`fixed` compiles the window in. Images and channels are always arguments."""
    return Sizes.of(problem).options(_variable_sizes(fixed)) | {"FIXED_WINDOW": fixed}


def size_arguments(problem: Convolve, fixed: bool) -> tuple[int, ...]:
    return Sizes.of(problem).arguments(_variable_sizes(fixed))


def _variable_sizes(fixed: bool) -> tuple[str, ...]:
    return (*IMAGE_FIELDS, *CHANNEL_FIELDS) if fixed else Sizes._fields


def epilogue_options(problem: Convolve) -> dict[str, int | str]:
    return form_options(problem) | activation_options(problem.activation)


def long_sum(problem: Convolve) -> bool:
    return problem.fan_in > _LONGEST_SUM.get(problem.precision, 16384)


def sum_options(problem: Convolve, half: bool, step_terms: int) -> dict[str, int | str]:
    run = _HALF_RUN if half else _FLOAT_RUN if long_sum(problem) else 0
    return {"HALF": half, "RUN": run // step_terms}


def allows_half(problem: Convolve, traits: Traits) -> bool:
    """Whether to multiply in half precision: only what is stored in it already."""
    stored = problem.src.dtype == "float16" and problem.src.layout in CHANNEL_BLOCKS
    return stored and problem.precision == "fp16" and traits.half_arithmetic


def slab_count(form: Form, channels: int, slab: int) -> int:
    return ceil_div(round_up(channels, CHANNEL_BLOCKS.get(form.layout, 1)), slab)


def tile_count(problem: Convolve, rows: int, columns: int) -> int:
    images, _, height, width = problem.output_shape
    return images * ceil_div(height, rows) * ceil_div(width, columns)


def even_strip(tiles: int, longest: int) -> int:
    """A strip length that leaves the last strip nearly full."""
    return ceil_div(tiles, ceil_div(tiles, longest))


def pad_to(array: Array, *multiples: int) -> Array:
    """Zero-pads the leading axes."""
    ends = [-size % multiple for size, multiple in zip(array.shape, multiples, strict=False)]
    ends += [0] * (array.ndim - len(ends))
    return np.pad(array, [(0, end) for end in ends]) if any(ends) else array


def access_cost(form: Form, costs: Costs) -> float:
    """What loading or storing four channels of a pixel costs, in multiply-adds."""
    narrow = {"nchw": costs.nchw_access, "nhwc": costs.nhwc_access, "nc4hw4": costs.nc4hw4_access}
    return narrow.get(form.layout, costs.wide_block_access)


def modelled_seconds(device: Target, multiply_adds: float, moved: float, items: int) -> float:
    """`multiply_adds` is one work item's, with its loads and stores counted in."""
    return device.seconds(2 * device.costs.edge_slowdown * multiply_adds * items, moved, items)
