"""Softmax and normalisation."""

from typing import TypeVar

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.opencl.ops.base import Op
from convserve.engine.opencl.ops.team import GROUP, team_size
from convserve.engine.opencl.runtime.launch import INPUT, OUTPUT, Argument, Launch, read
from convserve.engine.opencl.traits import Target
from convserve.ir import problems
from convserve.ir.problems.lines import AlongLines

L = TypeVar("L", bound=AlongLines)

_HELD = 4, 8, 16  # few, since each is a program


class _AlongLines(Op[L]):
    def usable(self, problem: L, device: Target) -> bool:
        return problem.lines is not None

    def _recipe(self, problem: L, *more: Argument) -> Recipe:
        outer, length, inner = problem.lines or (0, 0, 0)
        lanes = team_size(outer * inner, length, inner == 1)
        held = next((it for it in _HELD if length <= it * lanes), _HELD[0])
        types = {"SRC_TYPE": problem.src.dtype.upper(), "DST_TYPE": problem.dst.dtype.upper()}
        launch = Launch(
            file="ops/lines",
            function=self.name,
            options={**types, "HELD": held},
            arguments=(INPUT, OUTPUT, outer * inner, length, inner, lanes, *more),
            grid=(outer * inner * lanes,),
            local=(GROUP,),
            stage="compute",
            operations=problem.operations,
        )
        return Recipe((launch,))


class Softmax(_AlongLines[problems.Softmax]):
    name = "softmax"
    solves = problems.Softmax

    def plan(self, problem: problems.Softmax, variant: None, device: Target) -> Recipe:
        return self._recipe(problem)


class Normalise(_AlongLines[problems.Normalise]):
    name = "normalise"
    solves = problems.Normalise

    def plan(self, problem: problems.Normalise, variant: None, device: Target) -> Recipe:
        gain, shift = (read(at) if at < len(problem.reads) else None for at in (1, 2))
        return self._recipe(problem, gain, shift, float(problem.epsilon), int(problem.centred))
