"""Softmax and normalisation."""

from typing import TypeVar

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, read
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems.lines import AlongLines
from convserve.ir.tensors import ceil_div

L = TypeVar("L", bound=AlongLines)

_ROW_STEPS = 60  # to join a row's lanes, and to divide


def _lines(problem: AlongLines, device: Target) -> tuple[Fields, int]:
    """As native/ops/lines.h takes them, and their tasks."""
    outer, length, inner = problem.lines or (0, 0, 0)
    count = outer * ceil_div(inner, device.lanes)
    per_task = ceil_div(TASK_VALUES, length * min(inner, device.lanes))
    sizes = {"length": length, "inner": inner, "count": count, "per_task": per_task}
    return {"src": INPUT, "dst": OUTPUT, **sizes}, ceil_div(count, per_task)


class _AlongLines(Op[L]):
    dtypes = ("float32",)
    _steps: float  # for each vector

    def usable(self, problem: L, device: Target) -> bool:
        return problem.lines is not None

    def _cycles(self, problem: L, device: Target) -> float:
        outer, length, inner = problem.lines or (0, 0, 0)
        if inner == 1:
            steps = ceil_div(length, device.lanes) * self._steps + _ROW_STEPS
        else:
            # A line's values lie far apart, and at worst all in one set of L1.
            apart = 6 if inner % 1024 == 0 and length > 8 else 1.5
            steps = ceil_div(inner, device.lanes) * length * self._steps * apart
        return outer * steps * device.costs.function_step


class Softmax(_AlongLines[problems.Softmax]):
    name = "softmax"
    solves = problems.Softmax
    _steps = FUNCTIONS["sigmoid"].cost + 4

    def plan(self, problem: problems.Softmax, variant: None, device: Target) -> Recipe:
        return self._recipe(device, problem, "softmax", *_lines(problem, device))


class Normalise(_AlongLines[problems.Normalise]):
    name = "normalise"
    solves = problems.Normalise
    _steps = 10

    def plan(self, problem: problems.Normalise, variant: None, device: Target) -> Recipe:
        lines, tasks = _lines(problem, device)
        gain, shift = (read(at) if at < len(problem.reads) else None for at in (1, 2))
        fields = {
            "gain": gain,
            "shift": shift,
            "epsilon": problem.epsilon,
            "centred": problem.centred,
        }
        return self._recipe(device, problem, "normalise", {"lines": lines, **fields}, tasks)
