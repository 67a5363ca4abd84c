"""Softmax along one axis of a plain tensor."""

import math

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Launch
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.tensors import PLAIN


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
