"""tf32 and fp16 on NVIDIA's tensor cores."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large.occupancy import likeliest
from convserve.engine.opencl.large.options import (
    FLOAT_TYPES,
    output_arguments,
    output_options,
    sizes_of,
)
from convserve.engine.opencl.large.ring_tiling import RingTiling, RingVariant, ring_variants
from convserve.engine.opencl.large.tensor_tiling import (
    GENERAL_WARPS,
    WARPS,
    Variant,
    WarpTiling,
    chunk_channels,
    chunk_counts,
    likely_columns,
)
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    WEIGHT,
    Launch,
)
from convserve.engine.opencl.sizes import IMAGE_FIELDS
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import round_up

AnyVariant = Variant | RingVariant

_REFINEMENTS = 20
# The driver reports 48 KiB, yet builds what the hardware has: at least this, since Ampere.
_MOST_LOCAL_BYTES = 99 << 10
_MOST_TAPS = 128  # they are unrolled
_MOST_FAN_IN = 1 << 15  # the instruction truncates its sums, so their error grows with each term


def _operands(filters: Array, half: bool) -> tuple[Array, Array]:
    """32-bit words along the last axis, and the powers of two that each filter was divided by.

    Scaling keeps very small and very large weights inside half's range.
    """
    _, exponents = np.frexp(np.abs(filters).max(axis=(-2, -1)))
    exponents = exponents - 1
    scaled = np.ldexp(filters, -exponents[..., None, None])
    scales = np.ldexp(np.float32(1), exponents)
    if half:
        return scaled.astype(np.float16, order="C").view(np.uint32), scales
    return (scaled.view(np.uint32) + 0x1000) & 0xFFFFE000, scales


def _by_step(words: Array, pair_taps: bool) -> Array:
    """From [output][tap][chunk][word] to [block][t][p][i][step][chunk of the step][word].

    Output 4t + 2p + i of a block is column 2t + i of product p, so that it ends in lanes 4g + t.
    """
    outputs, taps = words.shape[:2]
    if pair_taps:
        steps = np.pad(words, [(0, 0), (0, taps % 2), (0, 0), (0, 0)]).swapaxes(1, 2)
    else:
        steps = words.reshape(outputs, taps, -1, 8).swapaxes(1, 2)
    return steps.reshape(outputs // 16, 4, 2, 2, -1, 2, 4)


def _in_lane_order(steps: Array) -> Array:
    """[block][step][lane][product][chunk of the step]"""
    return np.ascontiguousarray(steps.transpose(0, 4, 1, 3, 6, 2, 5))


def _in_tile_order(steps: Array, outputs: int) -> Array:
    """[tile][step][product][chunk of the step][column][word]"""
    tiles = steps.reshape(-1, outputs // 16, *steps.shape[1:])
    return np.ascontiguousarray(tiles.transpose(0, 5, 1, 3, 6, 2, 4, 7))


def _tile_outputs(variant: AnyVariant) -> int:
    """How many outputs' weights lie together for local memory; 0 if they go to registers."""
    return variant.warps.channels if isinstance(variant, RingVariant) else 0


def _padded_inputs(problem: Convolve, variant: AnyVariant) -> int:
    stage = variant.warps.slices * variant.chunks * chunk_channels(problem)
    return round_up(problem.weight_shape[1], stage)


def _general_variants(problem: Convolve, device: Target) -> Iterator[Variant]:
    for warps in GENERAL_WARPS:
        columns = 1 if sizes_of(problem).pointwise else 16
        depths = (Variant(warps, columns, n) for n in chunk_counts(problem, warps) if n <= 8)
        if fitting := next(
            (it for it in depths if WarpTiling(problem, it).fits(device.traits.local_bytes)), None
        ):
            yield fitting


def _seconds(problem: Convolve, device: Target, variant: AnyVariant) -> float:
    if isinstance(variant, RingVariant):
        return RingTiling(problem, variant, device).work(device.costs).seconds(device, fixed=True)
    return WarpTiling(problem, variant).work(device.costs).seconds(device, variant.fixed)


@lru_cache(maxsize=256)
def _fixed_variants(problem: Convolve, device: Target) -> tuple[AnyVariant, ...]:
    """The same for every general variant, and slow to rank."""
    cost = partial(_seconds, problem, device)
    choices: list[AnyVariant] = []
    for warps in WARPS:
        shapes = (
            Variant(warps, columns, chunks, ahead, fixed=True)
            for columns in likely_columns(problem, warps.pixels)
            for chunks in chunk_counts(problem, warps)
            for ahead in (2, 3 if sizes_of(problem).taps % 3 == 0 else 4)
        )
        fitting = (it for it in shapes if WarpTiling(problem, it).fits(_MOST_LOCAL_BYTES))
        choices += likeliest(fitting, cost, 2)
    for ringed in ring_variants(problem, device) if device.warpgroups else ():
        choices += likeliest(ringed, cost, 2)
    return tuple(likeliest(choices, cost, _REFINEMENTS))


class TensorCore(Algorithm[Convolve, AnyVariant, Target]):
    name = "tensor_core"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        types = {"tf32": ("float32",), "fp16": FLOAT_TYPES}.get(problem.precision, ())
        forms = problem.src, problem.dst
        return (
            device.traits.tensor_cores
            and all(it.layout in ("nchw", "nhwc") and it.dtype in types for it in forms)
            and not problem.call_weights
            and sizes_of(problem).taps <= _MOST_TAPS
            and problem.fan_in <= _MOST_FAN_IN
            and any(_general_variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[AnyVariant]:
        return list(_general_variants(problem, device))

    def refinements(
        self, problem: Convolve, variant: AnyVariant, device: Target
    ) -> Sequence[AnyVariant]:
        return _fixed_variants(problem, device)

    def cost(self, problem: Convolve, variant: AnyVariant, device: Target) -> float:
        return _seconds(problem, device, variant)

    def packing(self, problem: Convolve, variant: AnyVariant, device: Target) -> Hashable:
        depth = _padded_inputs(problem, variant)
        return (
            self.name,
            problem.groups,
            problem.precision,
            depth,
            variant.chunks == 1,
            _tile_outputs(variant),
        )

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: AnyVariant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        sizes = sizes_of(problem)
        tile = _tile_outputs(variant)
        outputs, inputs = round_up(sizes.outputs, tile or 16), _padded_inputs(problem, variant)
        filters = np.zeros((sizes.groups, outputs, sizes.taps, inputs), np.float32)
        by_group = weight.reshape(sizes.groups, sizes.outputs, sizes.inputs, sizes.taps)
        filters[:, : sizes.outputs, :, : sizes.inputs] = by_group.swapaxes(2, 3)
        words, scales = _operands(filters, problem.precision == "fp16")
        words = words.reshape(sizes.groups * outputs, sizes.taps, -1, 4)
        bias = np.pad(bias.reshape(sizes.groups, -1), [(0, 0), (0, -sizes.outputs % 16)])
        finish = np.stack(
            [bias.reshape(-1, 16), scales[:, : bias.shape[1]].reshape(-1, 16)], axis=1
        )
        steps = _by_step(words, pair_taps=variant.chunks == 1)
        return [_in_tile_order(steps, tile) if tile else _in_lane_order(steps), finish]

    def growth(self, problem: Convolve, variant: AnyVariant, device: Target) -> float:
        sizes = sizes_of(problem)
        padded = round_up(sizes.outputs, _tile_outputs(variant) or 16) * _padded_inputs(
            problem, variant
        )
        return padded / (sizes.outputs * sizes.inputs)

    def plan(self, problem: Convolve, variant: AnyVariant, device: Target) -> Recipe:
        tiling: RingTiling | WarpTiling
        if isinstance(variant, RingVariant):
            tiling = RingTiling(problem, variant, device)
            file, items, registers = "large/warpgroup", tiling.items, tiling.register_limit
            groups = min(tiling.groups, tiling.stride)
        else:
            tiling = WarpTiling(problem, variant)
            file, items, groups = "large/tensor_core", variant.warps.items, tiling.groups
            registers = tiling.register_limit(device.costs)
        sizes, warps, variable = tiling.sizes, variant.warps, () if tiling.fixed else IMAGE_FIELDS
        arguments = *sizes.arguments(variable), *output_arguments(problem, device.traits)
        launch = Launch(
            file=file,
            options={
                **output_options(problem, device.traits),
                **sizes.options(variable),
                **tiling.options(),
            },
            registers=registers,
            arguments=(INPUT, WEIGHT, OUTPUT, *arguments),
            grid=(groups * items,),
            local=(items,),
            stage="gemm",
            operations=problem.operations,
            detail=f"{problem.precision}, tiles of {warps.channels} x {warps.pixels}",
        )
        return Recipe((launch,))
