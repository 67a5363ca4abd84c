"""Turns chosen selections into a Plan: packs Resources and gives every tensor its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convserve.engine.assemble.arena import Arena
from convserve.engine.assemble.selection import Selection
from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.cancellation import checkpoint
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import (
    ArenaRef,
    ConstantRef,
    InputRef,
    OutputRef,
    Plan,
    Ref,
    Step,
)
from convserve.engine.backend.resource import Resource
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert
from convserve.ir.tensors import Tensor, stored_as


@dataclass(eq=False)
class _Storage:
    """The memory behind a tensor and its views."""

    nbytes: int
    ref: Ref | None = None
    last_use: int = -1


def assemble(
    device: Device, graph: Graph, selections: Sequence[Selection], choose: Callable[[Task], Choice]
) -> Plan:
    """`choose` is asked only for plain copies, when an output has no memory of its own."""
    storages = {
        (value, tensor.form): _Storage(tensor.nbytes, InputRef(position))
        for position, (value, tensor) in enumerate(graph.input_ports)
    }
    work: list[tuple[Task, Choice, list[_Storage], _Storage]] = []

    def storage(value: Value, tensor: Tensor) -> _Storage:
        if value in graph.constants:
            return _Storage(tensor.nbytes, ConstantRef(_constant(device, graph, value, tensor)))
        return storages[value, tensor.form]

    def schedule(task: Task, choice: Choice, reads: list[_Storage]) -> _Storage:
        for source in reads:
            source.last_use = len(work)
        work.append((task, choice, reads, _Storage(task.problem.writes.nbytes)))
        return work[-1][-1]

    for task, choice in selections:
        reads = list(map(storage, task.reads, task.problem.reads))
        written = schedule(task, choice, reads) if choice else reads[0]
        storages[task.writes, task.problem.dst] = written
    for position, (value, tensor) in enumerate(graph.output_ports):
        result = storage(value, tensor)
        if result.ref is not None:
            copy = Task("output", Convert(reads=(tensor,), writes=tensor), (value,), value)
            result = schedule(copy, choose(copy), [result])
        result.ref = OutputRef(position)

    arena = Arena(device.alignment)
    steps = []
    for position, (task, choice, reads, written) in enumerate(work):
        checkpoint()
        if written.ref is None:
            written.ref = arena.take(written.nbytes)
        refs = [source.ref for source in reads if source.ref is not None]
        assert isinstance(written.ref, OutputRef | ArenaRef)
        steps.append(make_step(device, task, choice.candidate, refs, written.ref, arena))
        for source in set(reads):
            if source.last_use == position and isinstance(source.ref, ArenaRef):
                arena.free(source.ref)
    seconds = sum(choice.seconds for _, choice, _, _ in work)
    return Plan(graph.inputs, graph.outputs, tuple(steps), arena.nbytes, seconds)


def make_step(
    device: Device,
    task: Task,
    candidate: Candidate,
    reads: Sequence[Ref],
    writes: OutputRef | ArenaRef,
    arena: Arena,
) -> Step:
    recipe = candidate.algorithm.plan(task.problem, candidate.variant, device)
    workspace = tuple(map(arena.take, recipe.workspace))
    for buffer in workspace:
        arena.free(buffer)
    resource = _packed(device, task, candidate)
    return Step(
        task.node, task.problem, candidate, recipe.launches, (*reads,), writes, workspace, resource
    )


def _packed(device: Device, task: Task, candidate: Candidate) -> Resource | None:
    if (constants := task.constants) is None:
        return None
    algorithm, asked = candidate.algorithm, (task.problem, candidate.variant, device)
    # Groups are in the key because equal weights pack differently under different groupings.
    key = constants.key, getattr(task.problem, "groups", 1), algorithm.packing(*asked)
    estimate = int(constants.nbytes * algorithm.growth(*asked))
    return device.resources.obtain(key, estimate, lambda: algorithm.pack(constants.load(), *asked))


def _constant(device: Device, graph: Graph, value: Value, tensor: Tensor) -> Resource:
    constants = graph.constants[value]
    return device.resources.obtain(
        (constants.key, tensor),
        tensor.nbytes,
        lambda: [
            tensor.form.arrange(
                stored_as(constants.load()[0], tensor.form.dtype).reshape(tensor.shape)
            )
        ],
    )
