"""Turns chosen selections into a Plan: packs Resources and gives every tensor its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convserve.engine.assemble.arena import Arena
from convserve.engine.assemble.nesting import Stored, nest_tensors, pitched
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
    """The memory behind a tensor, its views, and the tensors among its channels."""

    nbytes: int
    ref: Ref | None = None
    last_use: int = -1


class _Place(NamedTuple):
    storage: _Storage
    offset: int = 0

    @property
    def ref(self) -> Ref:
        ref = self.storage.ref
        assert ref is not None
        if not self.offset:
            return ref
        assert isinstance(ref, ArenaRef)
        return ArenaRef(ref.offset + self.offset, ref.nbytes - self.offset)


def assemble(
    device: Device, graph: Graph, selections: Sequence[Selection], choose: Callable[[Task], Choice]
) -> Plan:
    """`choose` is asked only for plain copies."""
    remaining, nests = nest_tensors(device, graph, selections, choose)
    places = {
        (value, tensor.form): _Place(_Storage(tensor.nbytes, InputRef(position)))
        for position, (value, tensor) in enumerate(graph.input_ports)
    }
    for stored, (host, tensor, first) in nests.items():
        held = places.setdefault(host, _Place(_Storage(tensor.nbytes)))
        places[stored] = held._replace(offset=first * tensor.form.itemsize)
    work: list[tuple[Task, Choice, list[_Place], _Place]] = []

    def place(value: Value, tensor: Tensor) -> _Place:
        if value in graph.constants:
            resource = _constant(device, graph, value, tensor)
            return _Place(_Storage(tensor.nbytes, ConstantRef(resource)))
        return places[value, tensor.form]

    def schedule(task: Task, choice: Choice, reads: list[_Place], to: _Place | None) -> _Place:
        written = to or _Place(_Storage(task.problem.writes.nbytes))
        for it in (*reads, written):
            it.storage.last_use = len(work)
        work.append((task, choice, reads, written))
        return written

    for task, choice in remaining:
        reads, stored = list(map(place, task.reads, task.problem.reads)), _result(task)
        if choice:
            to = places[stored] if stored in nests else None
            places[stored] = schedule(pitched(task, nests), choice, reads, to)
        else:
            places[stored] = reads[0]
    for position, (value, tensor) in enumerate(graph.output_ports):
        result = place(value, tensor)
        if result.storage.ref is not None:
            copy = Task("output", Convert(reads=(tensor,), writes=tensor), (value,), value)
            result = schedule(copy, choose(copy), [result], None)
        result.storage.ref = OutputRef(position)

    arena = Arena(device.alignment)
    steps = []
    for position, (task, choice, reads, written) in enumerate(work):
        checkpoint()
        if written.storage.ref is None:
            written.storage.ref = arena.take(written.storage.nbytes)
        writes = written.ref
        assert isinstance(writes, OutputRef | ArenaRef)
        refs = [source.ref for source in reads]
        steps.append(make_step(device, task, choice.candidate, refs, writes, arena))
        for storage in dict.fromkeys(it.storage for it in (*reads, written)):
            if storage.last_use == position and isinstance(storage.ref, ArenaRef):
                arena.free(storage.ref)
    seconds = sum(choice.seconds for _, choice, _, _ in work)
    picks = tuple((task.problem, choice.candidate) for task, choice in selections if choice)
    return Plan(graph.inputs, graph.outputs, tuple(steps), arena.nbytes, seconds, picks=picks)


def _result(task: Task) -> Stored:
    return task.writes, task.problem.dst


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
