"""Filters of one input channel each, on the caller's own layout."""

from collections.abc import Hashable, Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu.stencil.work import Bands, Stencil, bands, can_walk
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.structure import factors


class Depthwise(Algorithm[Convolve, Bands, Target]):
    """Any kernel, stride, dilation and multiplier."""

    name = "depthwise"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        return problem.groups == problem.in_channels and bool(bands(problem, device))

    def variants(self, problem: Convolve, device: Target) -> list[Bands]:
        return bands(problem, device)

    def suits(self, problem: Convolve, variant: Bands, device: Target) -> bool:
        walks = variant.loop != "walk" or can_walk(problem)
        return walks and Stencil(problem, variant, device).fits

    def cost(self, problem: Convolve, variant: Bands, device: Target) -> float:
        return Stencil(problem, variant, device).seconds()

    def packing(self, problem: Convolve, variant: Bands, device: Target) -> Hashable:
        return self.name, Stencil(problem, variant, device).packing

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Bands, device: Target
    ) -> list[Array]:
        stencil, (weight, bias) = Stencil(problem, variant, device), constants
        return [stencil.spread(weight, bias) if stencil.is_spread else weight, bias]

    def growth(self, problem: Convolve, variant: Bands, device: Target) -> float:
        return Stencil(problem, variant, device).growth

    def plan(self, problem: Convolve, variant: Bands, device: Target) -> Recipe:
        return Stencil(problem, variant, device).recipe("depthwise")


class Separable(Algorithm[Convolve, Bands, Target]):
    """A filter that is a column times a row, as two passes over a box that stays in the cache."""

    name = "separable"
    solves = Convolve

    def usable(self, problem: Convolve, device: Target) -> bool:
        # The factors are rounded, so small integers would not come out exact.
        allowed = problem.structure.rank == 1 and problem.precision != "fp32-strict"
        allowed = allowed and 1 not in problem.kernel
        return allowed and bool(self.variants(problem, device))

    def variants(self, problem: Convolve, device: Target) -> list[Bands]:
        return bands(problem, device, separable=True)

    def cost(self, problem: Convolve, variant: Bands, device: Target) -> float:
        return Stencil(problem, variant, device, separable=True).seconds()

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Bands, device: Target
    ) -> list[Array]:
        weight, bias = constants
        columns, rows = factors(weight, 1)
        return [columns.astype(np.float32), bias, rows.astype(np.float32)]

    def plan(self, problem: Convolve, variant: Bands, device: Target) -> Recipe:
        return Stencil(problem, variant, device, separable=True).recipe("separable")
