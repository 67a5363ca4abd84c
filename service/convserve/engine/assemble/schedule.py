"""The steps of a Plan and the storage behind each operand, before the arena is laid out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from convserve.engine.assemble.nesting import nest_tensors, pitched
from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import ConstantRef, InputRef, OutputRef, Ref, Selection
from convserve.engine.backend.resource import Resource
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import Convert
from convserve.ir.tensors import Tensor, stored_as


class Place(NamedTuple):
    """Storage is the memory behind a tensor, its views, and the tensors among its channels."""

    storage: int
    offset: int = 0


class Work(NamedTuple):
    task: Task
    choice: Choice
    reads: tuple[Place, ...]
    writes: Place


class Schedule(NamedTuple):
    work: list[Work]
    sizes: list[int]  # of each storage
    given: dict[int, Ref]  # the storage that lies outside the arena


def schedule(
    device: Device, graph: Graph, selections: Sequence[Selection], choose: Callable[[Task], Choice]
) -> Schedule:
    """`choose` is asked only for plain copies."""
    work, sizes, given = made = Schedule([], [], {})

    def storage(tensor: Tensor, ref: Ref | None = None) -> Place:
        if ref is not None:
            given[len(sizes)] = ref
        sizes.append(tensor.nbytes)
        return Place(len(sizes) - 1)

    def place(value: Value, tensor: Tensor) -> Place:
        if value in graph.constants:
            return storage(tensor, ConstantRef(_constant(device, graph, value, tensor)))
        return places[value, tensor.form]

    remaining, nests = nest_tensors(device, graph, selections, choose)
    places = {
        (value, tensor.form): storage(tensor, InputRef(position))
        for position, (value, tensor) in enumerate(graph.input_ports)
    }
    for stored, (host, tensor, first) in nests.items():
        if host not in places:
            places[host] = storage(tensor)
        places[stored] = Place(places[host].storage, first * tensor.form.itemsize)
    for task, choice in remaining:
        reads = tuple(map(place, task.reads, task.problem.reads))
        stored = task.writes, task.problem.dst
        if choice is None:
            places[stored] = reads[0]
            continue
        if stored not in nests:
            places[stored] = storage(task.problem.writes)
        work.append(Work(pitched(task, nests), choice, reads, places[stored]))
    for position, (value, tensor) in enumerate(graph.output_ports):
        result = place(value, tensor)
        if result.storage in given:
            copy = Task("output", Convert(reads=(tensor,), writes=tensor), (value,), value)
            work.append(Work(copy, choose(copy), (result,), storage(tensor)))
            result = work[-1].writes
        given[result.storage] = OutputRef(position)
    return made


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
