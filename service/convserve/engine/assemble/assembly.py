"""Turns chosen selections into a Plan: packs Resources and gives every tensor its place."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from convserve.engine.assemble.layout import lay_out
from convserve.engine.assemble.schedule import schedule
from convserve.engine.backend.algorithm import Candidate, Choice, Recipe
from convserve.engine.backend.cancellation import checkpoint
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import Buffers, Plan, Selection, Step
from convserve.engine.backend.resource import Resource
from convserve.ir.graph import Graph, Task


class Solution(NamedTuple):
    """All of a step but its buffers."""

    candidate: Candidate
    recipe: Recipe
    resource: Resource | None

    def step(self, task: Task, buffers: Buffers) -> Step:
        candidate, recipe, resource = self
        return Step(task.node, task.problem, candidate, recipe.launches, *buffers, resource)


def assemble(
    device: Device, graph: Graph, selections: Sequence[Selection], choose: Callable[[Task], Choice]
) -> Plan:
    """`choose` is asked only for plain copies."""
    scheduled = schedule(device, graph, selections, choose)
    work = scheduled.work
    solutions = [solve(device, it.task, it.choice.candidate) for it in work]
    layout = lay_out(scheduled, [it.recipe.workspace for it in solutions], device.alignment)
    steps = tuple(map(Solution.step, solutions, (it.task for it in work), layout.buffers))
    seconds = sum(it.choice.seconds for it in work)
    return Plan(
        graph.inputs, graph.outputs, steps, layout.arena_bytes, seconds, selections=selections
    )


def solve(device: Device, task: Task, candidate: Candidate) -> Solution:
    checkpoint()
    recipe = candidate.algorithm.plan(task.problem, candidate.variant, device)
    return Solution(candidate, recipe, _packed(device, task, candidate))


def _packed(device: Device, task: Task, candidate: Candidate) -> Resource | None:
    if (constants := task.constants) is None:
        return None
    algorithm, asked = candidate.algorithm, (task.problem, candidate.variant, device)
    # Groups are in the key because equal weights pack differently under different groupings.
    key = constants.key, getattr(task.problem, "groups", 1), algorithm.packing(*asked)
    estimate = int(constants.nbytes * algorithm.growth(*asked))
    return device.resources.obtain(key, estimate, lambda: algorithm.pack(constants.load(), *asked))
