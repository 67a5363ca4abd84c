"""Direct convolution where a group has few input channels: stems, image filters, ResNeXt."""

from collections.abc import Hashable, Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend import cook_toom
from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.cpu import blocking
from convserve.engine.cpu.direct.work import Panels, PanelWork, WinogradPanelWork, panel_width
from convserve.engine.cpu.gemm.packing import pack_panels
from convserve.engine.cpu.stencil.work import Bands, Stencil, bands
from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

_FEW_OUTPUTS = 8  # with more, a register tile of several outputs always wins


class Direct(Algorithm[Convolve, Panels | Bands, Target]):
    """Panels of several outputs at once, or for very few outputs the unrolled stencil."""

    name = "direct"
    solves = Convolve
    takes_pitched = True

    def usable(self, problem: Convolve, device: Target) -> bool:
        short = problem.fan_in <= blocking.LONGEST_STRICT_SUM
        return short and self._takes_groups(problem) and bool(self.variants(problem, device))

    def _takes_groups(self, problem: Convolve) -> bool:
        return problem.groups == 1

    def variants(self, problem: Convolve, device: Target) -> list[Panels | Bands]:
        few = problem.out_channels // problem.groups < _FEW_OUTPUTS
        return [*PanelWork.ways(problem, device), *(bands(problem, device) if few else ())]

    def cost(self, problem: Convolve, variant: Panels | Bands, device: Target) -> float:
        return _work(problem, variant, device).seconds()

    def packing(self, problem: Convolve, variant: Panels | Bands, device: Target) -> Hashable:
        is_plain = isinstance(variant, Bands)
        return "plain" if is_plain else ("panels", problem.groups, panel_width(problem, device))

    def pack(
        self,
        constants: Sequence[Array],
        problem: Convolve,
        variant: Panels | Bands,
        device: Target,
    ) -> list[Array]:
        weight, bias = constants
        if isinstance(variant, Panels):
            weight = pack_panels(weight, problem.groups, panel_width(problem, device))
        return [weight, bias]

    def growth(self, problem: Convolve, variant: Panels | Bands, device: Target) -> float:
        return 1.0 if isinstance(variant, Bands) else _spare_outputs(problem, device)

    def plan(self, problem: Convolve, variant: Panels | Bands, device: Target) -> Recipe:
        return _work(problem, variant, device).recipe(self.name)


class Grouped(Direct):
    """Threaded across groups, or within each, as the variant says."""

    name = "grouped"

    def _takes_groups(self, problem: Convolve) -> bool:
        return 1 < problem.groups < max(problem.in_channels, problem.out_channels)


class DirectWinograd(Algorithm[Convolve, Panels, Target]):
    """Winograd down the image only, which pays with too few channels for the full transform."""

    name = "direct_winograd"
    solves = Convolve
    takes_pitched = True

    def usable(self, problem: Convolve, device: Target) -> bool:
        return (
            problem.precision != "fp32-strict"
            and not problem.call_weights
            and problem.dilation[0] == 1
            and problem.fan_in <= blocking.LONGEST_STRICT_SUM
            and problem.out_channels > problem.groups
            and bool(self.variants(problem, device))
        )

    def variants(self, problem: Convolve, device: Target) -> list[Panels]:
        forms = device.library.table("direct_winograd_forms", 2)
        sizes = [points for points, rows in forms if points + 1 - rows == _phase_taps(problem)]
        return [way for points in sizes for way in WinogradPanelWork.ways(problem, device, points)]

    def cost(self, problem: Convolve, variant: Panels, device: Target) -> float:
        return WinogradPanelWork(problem, variant, device).seconds()

    def packing(self, problem: Convolve, variant: Panels, device: Target) -> Hashable:
        width = panel_width(problem, device)
        return self.name, problem.groups, width, variant.points, problem.stride[0]

    def pack(
        self, constants: Sequence[Array], problem: Convolve, variant: Panels, device: Target
    ) -> list[Array]:
        (weight, bias), taps = constants, _phase_taps(problem)
        missing = taps * problem.stride[0] - problem.kernel[0]
        phased = np.pad(weight, [(0, 0), (0, 0), (0, missing), (0, 0)])
        transform = cook_toom.transforms(variant.points + 1 - taps, taps).weight
        spectra = cook_toom.as_floats(transform) @ phased.reshape(*weight.shape[:2], taps, -1)
        panels = problem.groups, panel_width(problem, device)
        return [pack_panels(spectra, *panels), bias, pack_panels(weight, *panels)]

    def growth(self, problem: Convolve, variant: Panels, device: Target) -> float:
        rows = variant.points * problem.stride[0]
        return _spare_outputs(problem, device) * (1 + rows / problem.kernel[0])

    def plan(self, problem: Convolve, variant: Panels, device: Target) -> Recipe:
        return WinogradPanelWork(problem, variant, device).recipe("winograd")


def _work(problem: Convolve, variant: Panels | Bands, device: Target) -> Stencil | PanelWork:
    if isinstance(variant, Bands):
        return Stencil(problem, variant, device)
    return PanelWork(problem, variant, device)


def _phase_taps(problem: Convolve) -> int:
    return ceil_div(problem.kernel[0], problem.stride[0])


def _spare_outputs(problem: Convolve, device: Target) -> float:
    outputs = problem.out_channels // problem.groups
    return round_up(outputs, panel_width(problem, device)) / outputs
