"""Ops whose output pixel reads other pixels."""

from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, packed
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import ceil_div

# Channels in a task. Slices let a global pool, which has one output row, use every thread.
_SLICE = 256
_BAND_VALUES = 1 << 16  # in a task on planes: enough that few source rows are resized twice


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

    def usable(self, problem: problems.Resize, device: Target) -> bool:
        return problem.src.layout == problem.dst.layout

    def _cycles(self, problem: problems.Resize, device: Target) -> float:
        (images, channels, height, width), (down, across) = problem.output_shape, problem.taps
        if problem.dst.layout == "nhwc":
            return images * height * width * (ceil_div(channels, device.lanes) + 3) * down * across
        gathered = min(problem.input_shape[2], height * down) * width * across
        return images * channels * (gathered + height * ceil_div(width, device.lanes) * down)

    def plan(self, problem: problems.Resize, variant: None, device: Target) -> Recipe:
        tables = {
            name: {
                "sources": packed(2 * at),
                "weights": packed(2 * at + 1),
                "taps": problem.taps[at],
            }
            for at, name in enumerate(("rows", "columns"))
        }
        if problem.dst.layout == "nhwc":
            return self._by_rows(device, problem, "resize_nhwc", tables)
        images, channels, height, width = problem.output_shape
        names, band = ("height", "width", "out_height", "out_width"), ceil_div(_BAND_VALUES, width)
        sizes = dict(zip(names, (*problem.input_shape[2:], height, width), strict=True))
        arguments = {"src": INPUT, "dst": OUTPUT, **sizes, "band": band, **tables}
        tasks = images * channels * ceil_div(height, band)
        return self._recipe(device, problem, "resize_nchw", arguments, tasks)
