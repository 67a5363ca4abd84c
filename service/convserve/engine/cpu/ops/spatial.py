"""Ops whose output pixel reads other pixels. They take vectors along the channels."""

from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, packed
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import ceil_div

# Channels in a task. Slices let a global pool, which has one output row, use every thread.
_SLICE = 256


class _Spatial(Op[P]):
    dtypes = ("float32",)
    takes_pitched = True

    def usable(self, problem: P, device: Target) -> bool:
        return problem.src.layout == problem.dst.layout == "nhwc"

    def _by_rows(self, device: Target, problem: P, kernel: str, arguments: Fields) -> Recipe:
        images, channels, height, width = problem.output_shape
        pixels = {
            "src": INPUT,
            "dst": OUTPUT,
            "height": problem.input_shape[2],
            "width": problem.input_shape[3],
            "out_height": height,
            "out_width": width,
            "channels": channels,
            "slice": _SLICE,
            "pitch": problem.src.pitch or channels,
            "out_pitch": problem.dst.pitch or channels,
        }
        tasks = images * height * ceil_div(channels, _SLICE)
        return self._recipe(device, problem, kernel, {"pixels": pixels, **arguments}, tasks)


class Pool(_Spatial[problems.Pool]):
    name = "pool"
    solves = problems.Pool

    def plan(self, problem: problems.Pool, variant: None, device: Target) -> Recipe:
        names = "taps", "stride", "gap", "before", "after"
        y, x = (
            dict(zip(names, (*problem.window(axis), problem.pads[2 + axis]), strict=True))
            for axis in (0, 1)
        )
        arguments = {"y": y, "x": x, "count_padding": problem.count_padding}
        return self._by_rows(device, problem, f"{problem.kind}_pool", arguments)


class Resize(_Spatial[problems.Resize]):
    name = "resize"
    solves = problems.Resize

    def plan(self, problem: problems.Resize, variant: None, device: Target) -> Recipe:
        rows, columns = ({"sources": packed(at), "shares": packed(at + 1)} for at in (0, 2))
        kernel = "bilinear" if problem.bilinear else "nearest"
        return self._by_rows(device, problem, kernel, {"rows": rows, "columns": columns})
