"""Conversions, activations, arithmetic and softmax."""

import math
from dataclasses import replace

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op, quad_launch
from convserve.engine.opencl.ops.rearrange import strided_launch
from convserve.engine.opencl.runtime.launch import (
    INPUT,
    OUTPUT,
    Arguments,
    Launch,
    activation_arguments,
    read,
)
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems import IDENTITY, Activation, Problem
from convserve.ir.tensors import PLAIN
from convserve.model.ops.elementwise import BINARY_KINDS


def _map(problem: Problem, activation: Activation) -> Recipe:
    if problem.src.layout == problem.dst.layout and strided.is_strided(problem):
        # One run of values, whatever its shape: take them four at a time.
        run = (1, math.prod(problem.output_shape), 1, 1)
        src, dst = (form._replace(layout="nhwc") for form in (problem.src, problem.dst))
        problem = replace(problem, inputs=(run,), output_shape=run, src=src, dst=dst)
    images, channels, height, width = problem.output_shape
    arguments: Arguments = (
        INPUT,
        OUTPUT,
        images,
        channels,
        height * width,
        *activation_arguments(activation),
    )
    return Recipe((quad_launch("map", problem, arguments),))


class Convert(Op[problems.Convert]):
    name = "convert"
    solves = problems.Convert

    def plan(self, problem: problems.Convert, variant: None, device: Target) -> Recipe:
        return _map(problem, IDENTITY)


class Activate(Op[problems.Activate]):
    name = "activation"
    solves = problems.Activate

    def plan(self, problem: problems.Activate, variant: None, device: Target) -> Recipe:
        return _map(problem, problem.activation)


class Binary(Op[problems.Binary]):
    name = "binary"
    solves = problems.Binary

    def plan(self, problem: problems.Binary, variant: None, device: Target) -> Recipe:
        kind = BINARY_KINDS.index(problem.kind), *activation_arguments(problem.activation)
        if len(problem.output_shape) == 4:
            left, right = problem.inputs
            arguments: Arguments = (
                INPUT,
                *left,
                read(1),
                *right,
                OUTPUT,
                *problem.output_shape,
                *kind,
            )
            return Recipe((quad_launch("binary", problem, arguments),))
        loops = strided.elementwise(problem)
        walks: Arguments = INPUT, *loops.sources[0].strides, read(1), *loops.sources[1].strides
        return Recipe((strided_launch("strided_binary", problem, loops, (OUTPUT, *walks, *kind)),))


class Softmax(Op[problems.Softmax]):
    name = "softmax"
    solves = problems.Softmax

    def usable(self, problem: problems.Softmax, device: Target) -> bool:
        return problem.src == problem.dst == PLAIN

    def plan(self, problem: problems.Softmax, variant: None, device: Target) -> Recipe:
        length, *inner = problem.output_shape[problem.axis :]
        lines = problem.operations // length
        launch = Launch(
            file="ops/softmax",
            arguments=(INPUT, OUTPUT, lines, length, math.prod(inner)),
            grid=(lines,),
            stage="compute",
            operations=problem.operations,
        )
        return Recipe((launch,))
