"""Lays tensors among a wider one's channels, so that Concat and Split need no copy."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import Selection
from convserve.ir.access import Access
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import StridedCopy
from convserve.ir.problems.copy import Piece
from convserve.ir.tensors import Form, Tensor

Stored = tuple[Value, Form]

_UNIT = 16  # bytes: a part starts and ends where no narrow vector is split
_MOST_TRIES = 6


class Nest(NamedTuple):
    """The outermost tensor that holds another, and the channel at which that one starts."""

    host: Stored
    tensor: Tensor
    first: int = 0


class _Move(NamedTuple):
    """A piece of a copy that takes a range of channels."""

    source: Stored
    tensor: Tensor
    access: Access
    start: int
    target: int
    width: int


def nest_tensors(
    device: Device, graph: Graph, selections: Sequence[Selection], choose: Callable[[Task], Choice]
) -> tuple[list[Selection], dict[Stored, Nest]]:
    """The steps that remain, and where each nested tensor lies, hosts included.

    Their problems keep the chosen forms; `pitched` gives those that the kernels see.
    """
    ports = (*graph.input_ports, *graph.output_ports)
    apart = {(value, tensor.form) for value, tensor in ports}
    for task, choice in selections:
        apart.update(it for it, _ in _operands(task) if it[0] in graph.constants or not choice)
    for _ in range(_MOST_TRIES * device.nests_tensors):
        nesting = _Nesting(apart, choose)
        steps = [step for selection in selections for step in nesting.add(selection)]
        nests = nesting.nests()
        refused = {it for step in steps for it in _refused(device, step, nests)}
        if not refused:
            return steps, nests
        apart |= refused
    return list(selections), {}


def pitched(task: Task, nests: dict[Stored, Nest]) -> Task:
    operands = list(_operands(task))
    if not any(it in nests for it, _ in operands):
        return task
    *reads, writes = (
        tensor._replace(form=tensor.form._replace(pitch=_pitch(nests.get(it), tensor)))
        for it, tensor in operands
    )
    return task._replace(problem=replace(task.problem, reads=tuple(reads), writes=writes))


def _pitch(nest: Nest | None, tensor: Tensor) -> int:
    return nest.tensor.shape[1] if nest and nest.tensor.shape != tensor.shape else 0


def _operands(task: Task) -> Iterator[tuple[Stored, Tensor]]:
    tensors = *task.problem.reads, task.problem.writes
    for value, tensor in zip((*task.reads, task.writes), tensors, strict=True):
        yield (value, tensor.form), tensor


def _refused(device: Device, step: Selection, nests: dict[Stored, Nest]) -> list[Stored]:
    """What must lie by itself for this step's algorithm to run."""
    task = pitched(step.task, nests)
    if task is step.task or step.choice is None:
        return []
    algorithm = step.choice.candidate.algorithm
    if algorithm.takes(task.problem) and algorithm.usable(task.problem, device):
        return []
    found = [it for it, tensor in _operands(step.task) if _pitch(nests.get(it), tensor)]
    # One that takes pitches objects to a residual's, which must be its output's.
    return found[-2:] if algorithm.takes_pitched and len(task.reads) == 2 else found


class _Nesting:
    def __init__(self, apart: Collection[Stored], choose: Callable[[Task], Choice]) -> None:
        self._apart = apart
        self._choose = choose
        self._inside: dict[Stored, Nest] = {}  # each one's next host, which may have a host too

    def nests(self) -> dict[Stored, Nest]:
        inside = self._inside
        for stored, nest in reversed(inside.items()):  # outer ones first, so that walks are short
            inside[stored] = self._outermost(stored, nest.tensor)
        return inside | {it.host: Nest(it.host, it.tensor) for it in inside.values()}

    def add(self, selection: Selection) -> list[Selection]:
        task, result = selection.task, selection.task.problem.writes
        written = task.writes, result.form
        if written in self._apart or not (moves := _moves(task)):
            return [selection]
        if len(moves) == 1:
            source, tensor, _, start, _, _ = moves[0]
            if source in self._apart or not _alike(tensor, result):
                return [selection]
            self._inside[written] = Nest(source, tensor, start)
            return []
        left = self._join(moves, written, result)
        if len(left) == len(moves):
            return [selection]
        return [self._copy(task, move) for move in left]

    def _outermost(self, stored: Stored, tensor: Tensor) -> Nest:
        nest = Nest(stored, tensor)
        while outer := self._inside.get(nest.host):
            nest = outer._replace(first=outer.first + nest.first)
        return nest

    def _join(self, moves: Sequence[_Move], written: Stored, result: Tensor) -> list[_Move]:
        """Moves in each host whose channels all land side by side; returns what is left to copy."""
        by_place: dict[Nest, list[_Move]] = {}
        for move in moves:
            nest = self._outermost(move.source, move.tensor)
            landing = move.target - move.start - nest.first
            by_place.setdefault(nest._replace(first=landing), []).append(move)
        left = []
        for (host, tensor, first), parts in by_place.items():
            whole = sum(it.width for it in parts) == tensor.shape[1]
            free = host not in self._inside and host not in self._apart
            if whole and free and _alike(tensor, result):
                self._inside[host] = Nest(written, result, first)
            else:
                left += parts
        return left

    def _copy(self, task: Task, move: _Move) -> Selection:
        result, value = task.problem.writes, (task.writes, "channels", move.target)
        shape = result.shape[0], move.width, *result.shape[2:]
        piece, part = Piece(move.access, Access.whole(shape)), result._replace(shape=shape)
        problem = StridedCopy(reads=(move.tensor,), writes=part, pieces=(piece,))
        self._inside[value, result.form] = Nest((task.writes, result.form), result, move.target)
        copy = Task(task.node, problem, (move.source[0],), value)
        return Selection(copy, self._choose(copy))


def _alike(one: Tensor, other: Tensor) -> bool:
    return one[1:] == other[1:]


def _moves(task: Task) -> list[_Move]:
    """If it makes an nhwc image of ranges of other images' channels."""
    problem = task.problem
    if type(problem) is not StridedCopy or problem.fill is not None or problem.dst.layout != "nhwc":
        return []
    moves = []
    for piece, (source, tensor) in zip(problem.pieces, _operands(task), strict=False):
        if not (channels := piece.channels):
            return []
        if any(it * problem.dst.itemsize % _UNIT for it in channels):
            return []
        moves.append(_Move(source, tensor, piece.source, *channels))
    return moves if sum(it.width for it in moves) == problem.output_shape[1] else []
