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
from convserve.engine.opencl.large.tensor_tiling import (
    GENERAL_WARPS,
    TURN_SLOTS,
    WARPS,
    Tiling,
    Variant,
    chunk_channels,
    chunk_counts,
    column_counts,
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


def _in_lane_order(words: Array, pair_taps: bool) -> Array:
    """From [output][tap][chunk][word] to [block][step][lane][product][chunk of the step]."""
    outputs, taps = words.shape[:2]
    if pair_taps:
        steps = np.pad(words, [(0, 0), (0, taps % 2), (0, 0), (0, 0)]).swapaxes(1, 2)
    else:
        steps = words.reshape(outputs, taps, -1, 8).swapaxes(1, 2)
    # Output 4t + 2p + i of a block is column 2t + i of product p, so that it ends in lanes 4g + t.
    blocks = steps.reshape(outputs // 16, 4, 2, 2, -1, 2, 4)
    return np.ascontiguousarray(blocks.transpose(0, 4, 1, 3, 6, 2, 5))


def _padded_inputs(problem: Convolve, variant: Variant) -> int:
    stage = variant.warps.slices * variant.chunks * chunk_channels(problem)
    return round_up(problem.weight_shape[1], stage)


def _general_variants(problem: Convolve, device: Target) -> Iterator[Variant]:
    for warps in GENERAL_WARPS:
        columns = 1 if sizes_of(problem).pointwise else 16
        depths = (Variant(warps, columns, n) for n in chunk_counts(problem, warps) if n <= 8)
        if fitting := next(
            (it for it in depths if Tiling(problem, it).fits(device.traits.local_bytes)), None
        ):
            yield fitting


def _seconds(problem: Convolve, device: Target, variant: Variant) -> float:
    return Tiling(problem, variant).work(device.costs).seconds(device, variant.fixed)


@lru_cache(maxsize=256)
def _fixed_variants(problem: Convolve, device: Target) -> tuple[Variant, ...]:
    """The same for every general variant, and slow to rank."""
    cost = partial(_seconds, problem, device)
    choices: list[Variant] = []
    for warps in WARPS:
        shapes = (
            Variant(warps, columns, chunks, ahead, fixed=True)
            for columns in column_counts(problem, warps)
            for chunks in chunk_counts(problem, warps)
            for ahead in (2, 3 if sizes_of(problem).taps % 3 == 0 else 4)
        )
        fitting = (it for it in shapes if Tiling(problem, it).fits(_MOST_LOCAL_BYTES))
        choices += likeliest(fitting, cost, 2)
    return tuple(likeliest(choices, cost, _REFINEMENTS))


class TensorCore(Algorithm[Convolve, Variant, Target]):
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

    def variants(self, problem: Convolve, device: Target) -> Sequence[Variant]:
        return list(_general_variants(problem, device))

    def refinements(self, problem: Convolve, variant: Variant, device: Target) -> Sequence[Variant]:
        return _fixed_variants(problem, device)

    def cost(self, problem: Convolve, variant: Variant, device: Target) -> float:
        return _seconds(problem, device, variant)

    def packing(self, problem: Convolve, variant: Variant, device: Target) -> Hashable:
        depth = _padded_inputs(problem, variant)
        return self.name, problem.groups, problem.precision, depth, variant.chunks == 1

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Variant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        sizes = sizes_of(problem)
        outputs, inputs = round_up(sizes.outputs, 16), _padded_inputs(problem, variant)
        filters = np.zeros((sizes.groups, outputs, sizes.taps, inputs), np.float32)
        by_group = weight.reshape(sizes.groups, sizes.outputs, sizes.inputs, sizes.taps)
        filters[:, : sizes.outputs, :, : sizes.inputs] = by_group.swapaxes(2, 3)
        words, scales = _operands(filters, problem.precision == "fp16")
        words = words.reshape(sizes.groups * outputs, sizes.taps, -1, 4)
        bias = np.pad(bias.reshape(sizes.groups, -1), [(0, 0), (0, outputs - sizes.outputs)])
        finish = np.stack([bias.reshape(-1, 16), scales.reshape(-1, 16)], axis=1)
        return [_in_lane_order(words, pair_taps=variant.chunks == 1), finish]

    def growth(self, problem: Convolve, variant: Variant, device: Target) -> float:
        sizes = sizes_of(problem)
        padded = round_up(sizes.outputs, 16) * _padded_inputs(problem, variant)
        return padded / (sizes.outputs * sizes.inputs)

    def plan(self, problem: Convolve, variant: Variant, device: Target) -> Recipe:
        tiling, warps = Tiling(problem, variant), variant.warps
        sizes, variable = tiling.sizes, () if variant.fixed else IMAGE_FIELDS
        arguments = *sizes.arguments(variable), *output_arguments(problem, device.traits)
        launch = Launch(
            file="large/tensor_core",
            options={
                **output_options(problem, device.traits),
                **sizes.options(variable),
                **tiling.patch.options(tiling.neighbours),
                "HALF": int(problem.precision == "fp16"),
                "KERNEL_Y": sizes.kernel_y,
                "KERNEL_X": sizes.kernel_x,
                "WARP_ROWS": warps.rows,
                "WARP_BLOCKS": warps.blocks,
                "PIXEL_WARPS": warps.along_pixels,
                "CHANNEL_WARPS": warps.along_channels,
                "SLICES": warps.slices,
                "CHUNKS": variant.chunks,
                "STAGES": tiling.stages,
                "AHEAD": tiling.ahead,
                "FETCH_STEPS": tiling.fetch_steps,
                "LOCAL_BYTES": tiling.local_bytes,
                "TURN_SLOTS": TURN_SLOTS,
                "CHUNK_CHANNELS": chunk_channels(problem),
                "STEPS": tiling.steps,
                "SHARERS": tiling.sharers,
                "RUN": tiling.run,
                "LEAD": tiling.lead,
                "STORE_WIDTH": tiling.store_width,
            },
            registers=tiling.register_limit(device.costs),
            arguments=(INPUT, WEIGHT, OUTPUT, *arguments),
            grid=(tiling.groups * warps.items,),
            local=(warps.items,),
            stage="gemm",
            operations=problem.operations,
            detail=f"{problem.precision}, tiles of {warps.channels} x {warps.pixels}",
        )
        return Recipe((launch,))
