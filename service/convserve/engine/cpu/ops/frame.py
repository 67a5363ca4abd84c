"""The image stage."""

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, read
from convserve.engine.cpu.target import Target
from convserve.ir import problems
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
        arguments = {
            "src": INPUT,
            "rows": problem.input_shape[1],
            "pitch": problem.input_shape[2],
            "boxes": read(1),
            "dst": OUTPUT,
            "channels": channels,
            "height": height,
            "width": width,
            "band": _BAND,
            "reversed": problem.reverses_colours,
            "fill": fill,
            "mean": levels[:3],
            "scale": levels[3:],
        }
        kernel = "triples" if problem.format in ("rgb", "bgr") else problem.format
        tasks = images * ceil_div(height, _BAND)
        return self._recipe(device, problem, f"frame_{kernel}", arguments, tasks)
