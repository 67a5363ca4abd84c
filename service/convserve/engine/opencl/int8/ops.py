"""The problems on codes other than convolution."""

from collections.abc import Sequence
from typing import ClassVar

from convserve.checks import Array
from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.backend.int8 import pack_coding
from convserve.engine.opencl.int8.layers import channel_first_group
from convserve.engine.opencl.ops import matmul
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.ops.chain import loop_options
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    Argument,
    Arguments,
    Launch,
    Options,
    packed,
    read,
)
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems import quantised
from convserve.ir.tensors import ceil_div


class _OnCodes(Op[P]):
    dtypes: ClassVar[tuple[str, ...]] = ("uint8",)
    takes_quantised = True

    def pack(
        self, constants: Sequence[Array], problem: P, variant: None, device: Target
    ) -> list[Array]:
        return [pack_coding(constants), *constants[:-3]]


def _elementwise(problem: quantised.Coded, kind: str) -> Recipe:
    loops, last = strided.elementwise(problem), len(problem.reads) - 1
    walks = loops.dst, loops.sources[0], loops.sources[last]
    steps = [loops.lengths[-1], *(n for it in walks for n in it.strides[:-1])]
    width = 4 if all(it.strides[-1] == 1 for it in walks) and not any(n % 4 for n in steps) else 1
    operands: Arguments = ()
    for slot, walk in zip((OUTPUT, INPUT, read(last)), walks, strict=True):
        operands += slot, *walk.strides
    options: Options = {"MAPPED": problem.mapped, "KIND": kind, "WIDTH": width}
    launch = Launch(
        file="int8/combine",
        options={**options, **loop_options(len(loops.lengths))},
        arguments=(*loops.lengths, packed(0), *operands),
        grid=(loops.steps // width,),
        stage="compute",
        operations=loops.steps,
    )
    return Recipe((launch,))


def _spatial(problem: quantised.Coded, function: str, rest: Arguments) -> Recipe:
    images, channels, height, width = problem.output_shape
    sides: Arguments = INPUT, *problem.reads[0].strides, OUTPUT, *problem.writes.strides
    launch = Launch(
        file="int8/spatial",
        function=function,
        options={"MAPPED": 0},
        arguments=(packed(0), *sides, *problem.output_shape, *rest),
        grid=(ceil_div(channels, 4), images * height * width),
        local=channel_first_group(ceil_div(channels, 4)),
        stage="compute",
        operations=problem.operations,
    )
    return Recipe((launch,))


class Lookup(_OnCodes[quantised.Lookup]):
    name = "int8_lookup"
    solves = quantised.Lookup

    def plan(self, problem: quantised.Lookup, variant: None, device: Target) -> Recipe:
        return _elementwise(problem, "LOOKUP")


class Combine(_OnCodes[quantised.Combine]):
    name = "int8_combine"
    solves = quantised.Combine

    def plan(self, problem: quantised.Combine, variant: None, device: Target) -> Recipe:
        return _elementwise(problem, "MULTIPLY" if problem.multiply else "ADD")


class Pool(_OnCodes[quantised.QuantisedPool]):
    name = "int8_pool"
    solves = quantised.QuantisedPool

    def plan(self, problem: quantised.QuantisedPool, variant: None, device: Target) -> Recipe:
        y, x = (
            (problem.input_shape[2 + axis], *problem.window(axis), problem.pads[2 + axis])
            for axis in (0, 1)
        )
        modes = int(problem.kind == "max"), int(problem.count_padding)
        return _spatial(problem, "pool", (*y, *x, *modes))


class Resize(_OnCodes[quantised.QuantisedResize]):
    name = "int8_resize"
    solves = quantised.QuantisedResize

    def plan(self, problem: quantised.QuantisedResize, variant: None, device: Target) -> Recipe:
        return _spatial(problem, "resize", (*map(packed, range(1, 5)), int(problem.bilinear)))


class MatMul(_OnCodes[problems.MatMul], matmul.MatMul):
    name = "int8_matmul"
    solves = quantised.QuantisedMatMul
    dtypes = ("uint8", "float32")

    def usable(self, problem: problems.MatMul, device: Target) -> bool:
        typed = problem.writes.quantisation or problem.dst.dtype == "float32"
        return bool(typed) and super().usable(problem, device)

    def _scaling(self, problem: problems.MatMul) -> tuple[dict[str, int | str], Argument]:
        assert isinstance(problem, quantised.QuantisedMatMul)
        return {"CODED": 1 + bool(problem.writes.quantisation), "MAPPED": problem.mapped}, packed(0)
