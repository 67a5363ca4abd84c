"""Winograd F(2,3) and F(4,3): source transform, batched GEMM, destination transform."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend import cook_toom
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.edge import shared
from convserve.engine.opencl.edge.shared import Banked, Buffers
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    WEIGHT,
    Launch,
    activation_arguments,
    activation_options,
    epilogue_arguments,
    form_options,
    packed,
    scratch,
)
from convserve.engine.opencl.traits import Target
from convserve.ir.functions import IDENTITY
from convserve.ir.problems import Convolve
from convserve.ir.tensors import CHANNEL_BLOCKS, Form, Tensor, round_up

_TAPS = 3
_OUTPUTS = (2, 4)
_NO_EPILOGUE = packed(2), None, *activation_arguments(IDENTITY)  # with a bias of zeros
_PLAIN_FILTERS = packed(3)  # for outputs that are not finite
_MOST_SCRATCH_BYTES = 1 << 30  # past it the transforms' traffic has long since eaten the gain
_TRANSFORM_ITEMS = (32, 64, 128)


class Variant(NamedTuple):
    outputs: int  # of a tile, along one axis
    gemm: Hashable
    items: int = 64  # in a transform's work group


@cache
def _combine(matrix: cook_toom.Matrix, scale: Fraction) -> str:
    """The body of COMBINE, with no term for a zero."""
    rows = (
        " + ".join(f"{float(factor * scale)}f * in({j})" for j, factor in enumerate(row) if factor)
        for row in matrix
    )
    return " ".join(f"out({i}) = {row};" for i, row in enumerate(rows))


@lru_cache(maxsize=256)
def _product(problem: Convolve, outputs: int, layout: str) -> Convolve:
    """The GEMMs as a pointwise layer with an image for each point and a pixel for each tile."""
    points, tiles = (outputs + _TAPS - 1) ** 2, shared.tile_count(problem, outputs, outputs)
    # The destination transform magnifies errors: only F(2,3) can bear half storage, and under
    # fp32 F(4,3) needs sums as exact as strict ones, as does F(2,3) once they are long.
    half = problem.precision == "fp16" and outputs == 2
    exact = problem.precision == "fp32" and (outputs > 2 or problem.in_channels > 512)
    form = Form(layout, "float16" if half else "float32")
    return Convolve(
        reads=(Tensor((points, problem.in_channels, 1, tiles), form),),
        writes=Tensor((points, problem.out_channels, 1, tiles), form),
        kernel=(1, 1),
        precision="fp16" if half else "fp32-strict" if exact else "fp32",
    )


class Winograd(Algorithm[Convolve, Variant, Target]):
    solves = Convolve

    def __init__(self, name: str, gemm: Banked[Any]) -> None:
        self.name = name
        self._gemm = gemm

    def usable(self, problem: Convolve, device: Target) -> bool:
        return (
            problem.kernel == (_TAPS, _TAPS)
            and problem.stride == problem.dilation == (1, 1)
            and problem.groups == 1
            and problem.precision != "fp32-strict"
            and not problem.call_weights
            and bool(self._tile_sizes(problem))
        )

    def variants(self, problem: Convolve, device: Target) -> Sequence[Variant]:
        # Half arithmetic's error, once magnified, is twice what the contract allows.
        return [
            Variant(outputs, gemm._replace(half=False))
            for outputs in self._tile_sizes(problem)
            for gemm in self._gemm.variants(self._product(problem, outputs), device)
        ]

    def refinements(self, problem: Convolve, variant: Variant, device: Target) -> Sequence[Variant]:
        product = self._product(problem, variant.outputs)
        gemms = self._gemm.refinements(product, variant.gemm, device)
        sizes = (it for it in _TRANSFORM_ITEMS if it != variant.items and device.traits.fits((it,)))
        return [
            *(variant._replace(gemm=it) for it in gemms),
            *(variant._replace(items=it) for it in sizes),
        ]

    def cost(self, problem: Convolve, variant: Variant, device: Target) -> float:
        product = self._product(problem, variant.outputs)
        points, _, _, tiles = product.input_shape
        weight_bytes = points * problem.in_channels * problem.out_channels * product.src.itemsize
        seconds = max(
            self._gemm.cost(product, variant.gemm, device),
            device.seconds(0, product.moved_bytes + weight_bytes),
        )
        costs = device.costs
        transform = costs.small_transform if variant.outputs == 2 else costs.large_transform
        for plain, transformed in (
            (problem.reads[0], product.reads[0]),
            (problem.writes, product.writes),
        ):
            work = points * (shared.access_cost(plain.form, costs) + transform)
            items = tiles * shared.slab_count(product.src, plain.shape[1], 4)
            moved = plain.nbytes + transformed.nbytes
            seconds += shared.modelled_seconds(device, work, moved, items)
        return seconds

    def packing(self, problem: Convolve, variant: Variant, device: Target) -> Hashable:
        product = self._product(problem, variant.outputs)
        return self.name, variant.outputs, self._gemm.weight_type(product, variant.gemm)

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Variant, device: Target
    ) -> list[Array]:
        weight, bias = constants
        product = self._product(problem, variant.outputs)
        matrices = cook_toom.transforms(variant.outputs, _TAPS)
        points = cook_toom.transform_weights(weight, matrices, matrices)
        banks = points.reshape(-1, *product.weight_shape)
        filters = np.stack([self._gemm.pack_filters(it, product, variant.gemm) for it in banks])
        bias = shared.pad_to(bias, shared.WIDEST_BLOCK)
        return [filters, bias, np.zeros_like(bias), weight]

    def growth(self, problem: Convolve, variant: Variant, device: Target) -> float:
        return (variant.outputs + _TAPS - 1) ** 2 / _TAPS**2 + 1

    def plan(self, problem: Convolve, variant: Variant, device: Target) -> Recipe:
        product = self._product(problem, variant.outputs)
        points, inputs, _, tiles = product.input_shape
        buffers = Buffers(scratch(0), WEIGHT, scratch(1), _NO_EPILOGUE)
        gemm = replace(
            self._gemm.banked_launch(product, variant.gemm, buffers, banked=True),
            stage="gemm",
            detail=f"{points} x ({tiles} x {inputs} x {problem.out_channels})",
        )
        source, destination = (self._transform(problem, variant, it) for it in (True, False))
        return Recipe((source, gemm, destination), (product.reads[0].nbytes, product.writes.nbytes))

    def _transform(self, problem: Convolve, variant: Variant, source: bool) -> Launch:
        product = self._product(problem, variant.outputs)
        matrices = cook_toom.transforms(variant.outputs, _TAPS)
        # In half storage the source is scaled down, so that a sum of four inputs cannot overflow.
        scale = Fraction(2 if product.src.dtype == "float16" else 1)
        if source:
            formed, channels = problem.in_forms(problem.src, product.src), problem.in_channels
            options = form_options(formed) | activation_options(IDENTITY)
            combine = _combine(matrices.source, 1 / scale)
            buffers = INPUT, scratch(0)
        else:
            formed, channels = problem.in_forms(product.dst, problem.dst), problem.out_channels
            options, combine = (
                shared.epilogue_options(formed),
                _combine(matrices.destination, scale),
            )
            buffers = scratch(1), OUTPUT
        ending = () if source else (INPUT, _PLAIN_FILTERS, *epilogue_arguments(problem))
        size, tiles = len(matrices.source), product.input_shape[3]
        # Neighbouring items take neighbouring memory: tiles, or with wide blocks channels.
        strip = shared.even_strip(
            tiles, shared.STRIP if CHANNEL_BLOCKS[self._gemm.layout] == 4 else 1
        )
        made = size if source else variant.outputs
        return Launch(
            file="edge/winograd",
            function="transform_source" if source else "transform_destination",
            options={
                **options,
                "SOURCE": source,
                "OUTPUTS": variant.outputs,
                "POINTS": size,
                "COMBINE(in, out)": combine,
                "INPUT_LAYOUT": problem.src.layout.upper(),
                "INPUT_TYPE": problem.src.dtype.upper(),
                **shared.size_options(problem, fixed=True),
            },
            arguments=(*buffers, *shared.size_arguments(problem, fixed=True), strip, *ending),
            grid=(round_up(tiles, strip) * shared.slab_count(formed.dst, channels, 4),),
            local=(variant.items,),
            stage="source_transform" if source else "destination_transform",
            operations=tiles * channels * (size + made) * combine.count("+"),
        )

    def _product(self, problem: Convolve, outputs: int) -> Convolve:
        return _product(problem, outputs, self._gemm.layout)

    def _tile_sizes(self, problem: Convolve) -> list[int]:
        return [
            it for it in _OUTPUTS if self._product(problem, it).moved_bytes <= _MOST_SCRATCH_BYTES
        ]
