"""int8 convolutions on NVIDIA's tensor cores."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.backend.int8 import pack_scaling
from convserve.engine.opencl.large import tensor_tiling as tilings
from convserve.engine.opencl.large.occupancy import likeliest
from convserve.engine.opencl.large.options import sizes_of
from convserve.engine.opencl.large.tensor_packing import by_step, in_lane_order
from convserve.engine.opencl.large.tensor_tiling import Variant, WarpTiling, padded_inputs
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Launch, form_options, packed
from convserve.engine.opencl.sizes import IMAGE_FIELDS
from convserve.engine.opencl.traits import Target
from convserve.ir.problems.quantised import QuantisedConvolve
from convserve.ir.tensors import round_up

_REFINEMENTS = 12


class TensorCore(Algorithm[QuantisedConvolve, Variant, Target]):
    """Its variants have one slice, since slices are joined as floats."""

    name = "int8_tensor_core"
    solves = QuantisedConvolve
    dtypes = ("uint8", "float32")
    takes_quantised = True

    def usable(self, problem: QuantisedConvolve, device: Target) -> bool:
        sizes = sizes_of(problem)
        return (
            problem.src.layout == problem.dst.layout == "nhwc"
            and bool(problem.writes.quantisation or problem.dst.dtype == "float32")
            and sizes.inputs % 16 == 0
            and sizes.taps <= tilings.MOST_TAPS
            and not problem.asymmetric
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: QuantisedConvolve, device: Target) -> Sequence[Variant]:
        return [it for it in tilings.general_variants(problem, device) if it.warps.slices == 1]

    def refinements(
        self, problem: QuantisedConvolve, variant: Variant, device: Target
    ) -> Sequence[Variant]:
        cost = partial(self.cost, problem, device=device)
        kinds = (it for it in tilings.fixed_variants(problem) if it and it[0].warps.slices == 1)
        return likeliest((min(kind, key=cost) for kind in kinds), cost, _REFINEMENTS)

    def cost(self, problem: QuantisedConvolve, variant: Variant, device: Target) -> float:
        return WarpTiling(problem, variant).work(device.costs).seconds(device, variant.fixed)

    def packing(self, problem: QuantisedConvolve, variant: Variant, device: Target) -> Hashable:
        return self.name, padded_inputs(problem, variant.warps, variant.chunks), variant.chunks == 1

    def growth(self, problem: QuantisedConvolve, variant: Variant, device: Target) -> float:
        sizes, inputs = sizes_of(problem), padded_inputs(problem, variant.warps, variant.chunks)
        return round_up(sizes.outputs, 16) * inputs / (sizes.outputs * sizes.inputs)

    def pack(
        self,
        constants: Sequence[Array],
        problem: QuantisedConvolve,
        variant: Variant,
        device: Target,
    ) -> list[Array]:
        sizes, inputs = sizes_of(problem), padded_inputs(problem, variant.warps, variant.chunks)
        filters = np.zeros((sizes.groups, round_up(sizes.outputs, 16), sizes.taps, inputs), np.int8)
        by_group = constants[0].reshape(sizes.groups, sizes.outputs, sizes.inputs, sizes.taps)
        filters[:, : sizes.outputs, :, : sizes.inputs] = by_group.swapaxes(2, 3)
        words = filters.view(np.uint32).reshape(-1, sizes.taps, inputs // 16, 4)
        starts, multipliers, offsets, _, coding = pack_scaling(constants, 0, sizes.groups, 16)
        weight = in_lane_order(by_step(words, pair_taps=variant.chunks == 1))
        return [weight, starts, multipliers, offsets, coding]

    def plan(self, problem: QuantisedConvolve, variant: Variant, device: Target) -> Recipe:
        tiling, items = WarpTiling(problem, variant), variant.warps.items
        sizes, variable = tiling.sizes, () if variant.fixed else IMAGE_FIELDS
        scaling = map(packed, range(1, 5))
        launch = Launch(
            file="int8/tensor_core",
            options={
                **form_options(problem),
                **sizes.options(variable),
                **tiling.options(),
                "INT8": 1,
                "MAPPED": problem.mapped,
                "REAL": problem.writes.is_real,
                "DENSE_DST": sizes.outputs % 4 == 0,
            },
            registers=tiling.register_limit(device.costs),
            arguments=(INPUT, packed(0), OUTPUT, *sizes.arguments(variable), *scaling),
            grid=(tiling.groups * items,),
            local=(items,),
            stage="gemm",
            operations=problem.operations,
        )
        return Recipe((launch,))
