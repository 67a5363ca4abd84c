"""tf32 and fp16 on NVIDIA's tensor cores."""

from collections.abc import Hashable, Sequence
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
from convserve.engine.opencl.large.tensor_packing import (
    by_step,
    in_eights,
    in_lane_order,
    in_tile_order,
)
from convserve.engine.opencl.large.tensor_tiling import (
    MOST_TAPS,
    Variant,
    WarpTiling,
    channel_run,
    fixed_variants,
    general_variants,
    padded_inputs,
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


def _tile_outputs(variant: AnyVariant) -> int:
    """How many outputs' weights lie together for local memory; 0 if they go to registers."""
    return variant.warps.channels if isinstance(variant, RingVariant) else 0


def _seconds(problem: Convolve, device: Target, variant: AnyVariant) -> float:
    if isinstance(variant, RingVariant):
        return RingTiling(problem, variant, device).work(device.costs).seconds(device, fixed=True)
    return WarpTiling(problem, variant).work(device.costs).seconds(device, variant.fixed)


@lru_cache(maxsize=256)
def _fixed_variants(problem: Convolve, device: Target) -> tuple[AnyVariant, ...]:
    """The same for every general variant, and slow to rank."""
    cost = partial(_seconds, problem, device)
    kinds: list[Sequence[AnyVariant]] = [*fixed_variants(problem)]
    kinds += ring_variants(problem, device) if device.warpgroups else ()
    choices = [it for kind in kinds for it in likeliest(kind, cost, 2)]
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
            and sizes_of(problem).taps <= MOST_TAPS
            and problem.fan_in <= _MOST_FAN_IN
            and any(general_variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[AnyVariant]:
        return list(general_variants(problem, device))

    def refinements(
        self, problem: Convolve, variant: AnyVariant, device: Target
    ) -> Sequence[AnyVariant]:
        return _fixed_variants(problem, device)

    def cost(self, problem: Convolve, variant: AnyVariant, device: Target) -> float:
        return _seconds(problem, device, variant)

    def packing(self, problem: Convolve, variant: AnyVariant, device: Target) -> Hashable:
        depth = padded_inputs(problem, variant.warps, variant.chunks)
        return (
            self.name,
            problem.groups,
            problem.precision,
            depth,
            variant.chunks == 1,
            _tile_outputs(variant),
            channel_run(problem, variant.warps) == 8,
        )

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: AnyVariant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        if channel_run(problem, variant.warps) == 8:
            weight, bias = in_eights(weight), in_eights(bias)
        sizes = sizes_of(problem)
        tile = _tile_outputs(variant)
        outputs, inputs = (
            round_up(sizes.outputs, tile or 16),
            padded_inputs(problem, variant.warps, variant.chunks),
        )
        filters = np.zeros((sizes.groups, outputs, sizes.taps, inputs), np.float32)
        by_group = weight.reshape(sizes.groups, sizes.outputs, sizes.inputs, sizes.taps)
        filters[:, : sizes.outputs, :, : sizes.inputs] = by_group.swapaxes(2, 3)
        words, scales = _operands(filters, problem.precision == "fp16")
        words = words.reshape(sizes.groups * outputs, sizes.taps, -1, 4)
        bias = np.pad(bias.reshape(sizes.groups, -1), [(0, 0), (0, -sizes.outputs % 16)])
        finish = np.stack(
            [bias.reshape(-1, 16), scales[:, : bias.shape[1]].reshape(-1, 16)], axis=1
        )
        steps = by_step(words, pair_taps=variant.chunks == 1)
        return [in_tile_order(steps, tile) if tile else in_lane_order(steps), finish]

    def growth(self, problem: Convolve, variant: AnyVariant, device: Target) -> float:
        sizes = sizes_of(problem)
        inputs = padded_inputs(problem, variant.warps, variant.chunks)
        padded = round_up(sizes.outputs, _tile_outputs(variant) or 16) * inputs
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
