"""The arguments of edge/geometry.cl, the options of edge/sums.cl, and this family's costs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from convserve.checks import Array
from convserve.engine.opencl.runtime.launch import (
    Argument,
    Launch,
    activation_options,
    form_options,
)
from convserve.engine.opencl.traits import Target, Traits
from convserve.ir.problems import Convolve
from convserve.ir.tensors import CHANNEL_BLOCKS, Form, ceil_div, round_up
from convserve.model.ops.conv import PADDING_MODES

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


def _window(problem: Convolve) -> tuple[int, ...]:
    mode = PADDING_MODES.index(problem.padding_mode)
    return *problem.kernel, *problem.stride, *problem.dilation, mode


def geometry(problem: Convolve) -> tuple[int, ...]:
    """For GEOMETRY_PARAMETERS."""
    sizes = *problem.input_shape, *problem.output_shape[1:]
    return *sizes, problem.groups, *problem.pads[:2], *_window(problem)


def window_options(problem: Convolve, fixed: bool) -> dict[str, int | str]:
    return {"WINDOW": ", ".join(map(str, _window(problem)))} if fixed else {}


def epilogue_options(problem: Convolve) -> dict[str, int | str]:
    # Unrolled over a tile, a choice of activations would be most of the kernel's code.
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


def access_cost(form: Form) -> float:
    """What loading or storing four channels of a pixel costs, in multiply-adds."""
    return {"nchw": 20.0, "nhwc": 16.0, "nc4hw4": 6.0}.get(form.layout, 7.0)


def modelled_seconds(traits: Traits, multiply_adds: float, moved: float, items: int) -> float:
    """`multiply_adds` is one work item's, with its loads and stores counted in."""
    # These kernels leave a discrete card's local memory unused, and wait on its caches.
    slowdown = 3.0 if traits.large else 1.0
    return traits.seconds(2 * slowdown * multiply_adds * items, moved, items)
