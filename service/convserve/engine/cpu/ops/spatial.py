"""Ops whose output pixel reads other pixels. They take vectors along the channels."""

from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.arguments import Arguments, activation
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Launch, packed, recipe
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import Form, ceil_div

# Channels in a task. Slices let a global pool, which has one output row, use every thread.
_SLICE = 256


class _Spatial(Op[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return problem.src == problem.dst == Form("nhwc")

    def _recipe(
        self, kernel: str, problem: P, device: Target, arguments: Arguments, each: int = _SLICE
    ) -> Recipe:
        images, channels, height, width = problem.output_shape
        sizes = *problem.input_shape[2:], height, width, channels, each
        launch = Launch(
            kernel=kernel,
            arguments=(INPUT, OUTPUT, *sizes, *arguments),
            tasks=images * height * ceil_div(channels, each),
            stage="compute",
            operations=problem.operations,
        )
        return recipe(device.threads, [launch])


class Pool(_Spatial[problems.Pool]):
    name = "pool"
    solves = problems.Pool

    def plan(self, problem: problems.Pool, variant: None, device: Target) -> Recipe:
        windows = *problem.window(0), problem.pads[2], *problem.window(1), problem.pads[3]
        arguments = *windows, int(problem.count_padding)
        return self._recipe(f"{problem.kind}_pool", problem, device, arguments)


class Resize(_Spatial[problems.Resize]):
    name = "resize"
    solves = problems.Resize

    def plan(self, problem: problems.Resize, variant: None, device: Target) -> Recipe:
        kernel = "bilinear" if problem.bilinear else "nearest"
        return self._recipe(kernel, problem, device, tuple(map(packed, range(4))))


class Overlap(_Spatial[problems.Overlap]):
    name = "overlap"
    solves = problems.Overlap

    def plan(self, problem: problems.Overlap, variant: None, device: Target) -> Recipe:
        windows = *problem.window(0), *problem.window(1)
        arguments = *windows, packed(0), *activation(problem.activation)
        per_group = problem.output_shape[1] // problem.groups
        return self._recipe("overlap", problem, device, arguments, per_group)
