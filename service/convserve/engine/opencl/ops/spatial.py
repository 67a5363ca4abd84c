"""Ops whose output pixel reads other pixels."""

from dataclasses import replace

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op, quad_launch
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    Arguments,
    Launch,
    Slot,
    packed,
    read,
    scratch,
)
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.tensors import Tensor

# Past this, one work item for a whole image would leave the device idle for too long.
_SERIAL_PIXELS = 256


def _sides(problem: problems.Problem, src: Slot = INPUT, dst: Slot = OUTPUT) -> Arguments:
    return src, *problem.input_shape[2:], dst, *problem.output_shape


def _pool(problem: problems.Pool, src: Slot, dst: Slot) -> Launch:
    windows = *problem.window(0), problem.pads[2], *problem.window(1), problem.pads[3]
    modes = problem.sign, int(problem.count_padding)
    return quad_launch("pool", problem, (*_sides(problem, src, dst), *windows, *modes))


class Pool(Op[problems.Pool]):
    name = "pool"
    solves = problems.Pool

    def cost(self, problem: problems.Pool, variant: None, device: Target) -> float:
        # Each tap is a load, which four channels share.
        loading = problem.operations * device.costs.filter_load / 2 / device.flops
        return super().cost(problem, variant, device) + loading

    def plan(self, problem: problems.Pool, variant: None, device: Target) -> Recipe:
        images, channels, height, width = problem.input_shape
        if not problem.is_global or height * width <= _SERIAL_PIXELS:
            return Recipe((_pool(problem, INPUT, OUTPUT),))
        row = Tensor((images, channels, 1, width), problem.src._replace(dtype="float32"))
        down = replace(problem, kernel=(height, 1), stride=(1, 1), writes=row)
        across = replace(problem, kernel=(1, width), reads=(row,))
        launches = _pool(down, INPUT, scratch(0)), _pool(across, scratch(0), OUTPUT)
        return Recipe(launches, (row.nbytes,))


class Resize(Op[problems.Resize]):
    name = "resize"
    solves = problems.Resize

    def plan(self, problem: problems.Resize, variant: None, device: Target) -> Recipe:
        arguments: Arguments = *_sides(problem), *map(packed, range(4)), *problem.taps
        return Recipe((quad_launch("resize", problem, arguments),))


class Frame(Op[problems.Frame]):
    name = "image"
    solves = problems.Frame

    def plan(self, problem: problems.Frame, variant: None, device: Target) -> Recipe:
        pixels = problem.pixels
        source: Arguments = INPUT, *problem.input_shape[1:], problem.frame_step, read(1)
        target: Arguments = OUTPUT, *problem.output_shape, int(problem.channels == "bgr")
        options = {
            "PIXEL_BYTES": pixels.pixel_bytes,
            "PLANES": {"nv12": 2, "i420": 3}.get(pixels.family, 1),
            "IS_YUV": int(pixels.is_yuv),
            **dict(zip(("FIRST", "SECOND", "THIRD"), pixels.offsets, strict=True)),
            "ANTIALIAS": int(problem.antialias),
        }
        arguments: Arguments = *source, *target, *problem.levels
        return Recipe((quad_launch("frame", problem, arguments, options),))
