"""The image stage."""

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.runtime.arguments import Arguments
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Launch, read, recipe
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
        format = problem.stage.format
        images, channels, height, width = problem.output_shape
        source: Arguments = INPUT, *problem.input_shape[1:], read(1)
        target: Arguments = OUTPUT, channels, height, width
        launch = Launch(
            kernel="frame_triples" if format in ("rgb", "bgr") else f"frame_{format}",
            arguments=(*source, *target, _BAND, int(problem.reverses_colours), *problem.levels),
            tasks=images * ceil_div(height, _BAND),
            stage="compute",
            operations=problem.operations,
        )
        return recipe(device.threads, [launch])
