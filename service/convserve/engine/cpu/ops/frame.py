"""The image stage."""

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, read
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.pixel_formats import LUMA
from convserve.ir.tensors import PLAIN, ceil_div

_BAND = 32  # rows in a task: enough to pay for working out the columns' sources


class Frame(Op[problems.Frame]):
    name = "image"
    solves = problems.Frame

    def usable(self, problem: problems.Frame, device: Target) -> bool:
        return problem.dst == PLAIN

    def plan(self, problem: problems.Frame, variant: None, device: Target) -> Recipe:
        images, channels, height, width = problem.output_shape
        fill, *levels = problem.levels
        pixels = problem.pixels
        blue_first = pixels.offsets == (2, 1, 0)  # the kernels keep the frame's own order
        shares = (1.0, 0.0, 0.0) if pixels.family == "grey" else LUMA["bt601"]
        arguments = {
            "src": INPUT,
            "rows": problem.input_shape[1],
            "pitch": problem.input_shape[2],
            "frame_step": problem.frame_step,
            "offsets": pixels.offsets,
            "mappings": read(1),
            "dst": OUTPUT,
            "channels": channels,
            "height": height,
            "width": width,
            "band": _BAND,
            "reversed": blue_first != (problem.channels == "bgr"),
            "antialias": problem.antialias,
            "fill": fill,
            "mean": levels[:3],
            "scale": levels[3:],
            "shares": shares[::-1] if blue_first else shares,
        }
        tasks = images * ceil_div(height, _BAND)
        return self._recipe(device, problem, f"frame_{pixels.family}", arguments, tasks)
