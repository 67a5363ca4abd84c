"""Softmax along one axis of a plain tensor."""

import math

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.tensors import PLAIN, ceil_div


class Softmax(Op[problems.Softmax]):
    name = "softmax"
    solves = problems.Softmax

    def usable(self, problem: problems.Softmax, device: Target) -> bool:
        return problem.src == problem.dst == PLAIN

    def plan(self, problem: problems.Softmax, variant: None, device: Target) -> Recipe:
        shape, axis = problem.output_shape, problem.axis
        length, inner = shape[axis], math.prod(shape[axis + 1 :])
        lines = math.prod(shape[:axis]) * ceil_div(inner, device.lanes)
        per_task = ceil_div(TASK_VALUES, length * min(inner, device.lanes))
        arguments = {
            "src": INPUT,
            "dst": OUTPUT,
            "length": length,
            "inner": inner,
            "lines": lines,
            "lines_per_task": per_task,
        }
        return self._recipe(device, problem, "softmax", arguments, ceil_div(lines, per_task))
