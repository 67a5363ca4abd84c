"""Runs the layers on a large picture a band of rows at a time, when their tensors would not fit.

A band computes all the rows that its own depend on, so the result is that of the whole picture.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from convserve.engine.backend.cancellation import checkpoint
from convserve.engine.lower.pruning import prune
from convserve.ir.access import Access
from convserve.ir.graph import Graph, Task, Value
from convserve.ir.problems import StridedCopy
from convserve.ir.problems.copy import Piece
from convserve.ir.rows import Band, band_of, with_rows
from convserve.ir.tensors import Tensor, ceil_div

_SLACK = 1.3  # for conversions, workspace and the gaps in an arena
_SHARES = (5, 8, 13, 21, 34, 55)  # of the room, for one tensor of a band: each is tried in turn
_SMALLEST_BAND = 1 << 20  # bytes
_MOST_WORK = 3  # times the whole picture's, since neighbouring bands share rows
_MOST_TASKS = 1 << 15


class _CannotCut(Exception):
    pass


def in_bands(graph: Graph, room: float) -> Graph:
    """The graph itself if its tensors fit in `room` bytes, or if no bands would."""
    if sum(it.problem.writes.nbytes for it in graph.tasks) * _SLACK <= room:
        return graph
    if _peak(graph) <= room:
        return graph
    for limit in (int(room / it) for it in _SHARES if room / it >= _SMALLEST_BAND):
        try:
            banded = replace(graph, tasks=tuple(_Banding(graph, limit).tasks()))
        except _CannotCut:
            break
        if _peak(banded) <= room:
            return banded
    return graph


def _peak(graph: Graph) -> float:
    """About the most scratch that is in use at once."""
    outputs = {port.value for port in graph.output_ports}
    live: dict[Value, int] = {}
    sizes = {it.writes: it.problem.writes.nbytes for it in graph.tasks if it.writes not in outputs}
    held = most = 0
    for task in reversed(graph.tasks):
        for value in task.reads:
            if value not in live:
                live[value] = sizes.get(value, 0)
                held += live[value]
        most = max(most, held)
        held -= live.pop(task.writes, 0)
    return most * _SLACK


class _Banding:
    """A tensor over `limit` bytes exists only as bands, unless a step needs all of it."""

    def __init__(self, graph: Graph, limit: int) -> None:
        self._graph, self._limit = graph, limit
        self._outputs = {port.value for port in graph.output_ports}
        self._order = {task.writes: at for at, task in enumerate(graph.tasks)}
        self._work = self._steps = 0
        self._cut = {it.writes: it for it in graph.tasks if it.problem.writes.nbytes > limit}
        for task in graph.tasks:
            if not _is_local(task):
                for value in (*task.reads, task.writes):
                    self._cut.pop(value, None)
        for value in self._outputs:
            self._cut.pop(value, None)

    def tasks(self) -> list[Task]:
        tasks: list[Task] = []
        for task in self._graph.tasks:
            if task.writes not in self._cut:
                banded = any(value in self._cut for value in task.reads)
                tasks += self._by_bands(task) if banded else [task]
        return prune(tasks, self._outputs)

    def _by_bands(self, last: Task) -> Iterator[Task]:
        cone, result = self._cone(last), last.problem.writes
        height = result.shape[2]
        largest = max(task.problem.writes.nbytes for task in cone)
        count = min(height, ceil_div(largest, self._limit))
        parts, pieces = {}, []
        for first, end in pairwise(height * at // count for at in range(count + 1)):
            checkpoint()
            rows, tag = range(first, end), (last.writes, first)
            bands = _bands(cone, rows)
            self._charge(bands)
            yield from _joined_up(bands, tag)
            final = bands[-1][1]
            part = parts[last.writes, tag] = final.task.problem.writes
            pieces.append(_piece(part, final.writes, result, range(height), rows))
        problem = StridedCopy(reads=tuple(parts.values()), writes=result, pieces=tuple(pieces))
        yield Task(last.node, problem, tuple(parts), last.writes)

    def _cone(self, last: Task) -> list[Task]:
        """The tasks behind it whose results exist only as bands, in order."""
        found, waiting = {last.writes: last}, [last]
        while waiting:
            for value in waiting.pop().reads:
                if value in self._cut and value not in found:
                    found[value] = self._cut[value]
                    waiting.append(found[value])
        return sorted(found.values(), key=lambda task: self._order[task.writes])

    def _charge(self, bands: Sequence[tuple[Task, Band]]) -> None:
        self._steps += len(bands)
        self._work += sum(band.task.problem.operations for _, band in bands)
        if self._steps > _MOST_TASKS or self._work > _MOST_WORK * self._graph.operations:
            raise _CannotCut


def _is_local(task: Task) -> bool:
    """Whether its upper half and its lower can be computed apart."""
    shape = task.problem.output_shape
    if len(shape) != 4 or shape[2] < 2:
        return False
    half = shape[2] // 2
    return all(band_of(task, rows) for rows in (range(half), range(half, shape[2])))


def _bands(cone: Sequence[Task], rows: range) -> list[tuple[Task, Band]]:
    wanted, bands = {cone[-1].writes: rows}, []
    heights = {task.writes: task.problem.output_shape[2] for task in cone}
    for task in reversed(cone):
        if task.writes not in wanted:  # only a copy's pieces outside this band read it
            continue
        if (band := band_of(task, wanted[task.writes])) is None:
            raise _CannotCut
        bands.append((task, band))
        for value, needed in zip(band.task.reads, band.reads, strict=True):
            if value in heights:
                needed = needed or range(heights[value])
                other = wanted.get(value, needed)
                wanted[value] = range(min(needed.start, other.start), max(needed.stop, other.stop))
    return bands[::-1]


def _joined_up(bands: Sequence[tuple[Task, Band]], tag: Value) -> Iterator[Task]:
    """The bands' tasks, with a copy wherever one reads fewer rows than a tensor has."""
    held: dict[Value, range] = {}
    made: set[Value] = set()
    for whole, band in bands:
        reads, tensors = [], dict(zip(whole.reads, whole.problem.reads, strict=True))
        for value, needed in zip(band.task.reads, band.reads, strict=True):
            name = (value, tag) if value in held else value
            has = needed and held.get(value, range(tensors[value].shape[2]))
            if needed and has and needed != has:
                source, part = with_rows(tensors[value], has), with_rows(tensors[value], needed)
                piece = _piece(source, has, part, needed, needed)
                copy = StridedCopy(reads=(source,), writes=part, pieces=(piece,))
                if (cut := (value, tag, needed)) not in made:
                    made.add(cut)
                    yield Task(whole.node, copy, (name,), cut)
                name = cut
            reads.append(name)
        held[whole.writes] = band.writes
        yield band.task._replace(reads=tuple(reads), writes=(whole.writes, tag))


def _piece(source: Tensor, has: range, target: Tensor, takes: range, rows: range) -> Piece:
    """Moves `rows` of a picture between tensors that hold these ranges of it."""
    shape = with_rows(source, rows).shape
    sides = (source, has), (target, takes)
    return Piece(
        *(Access.box(it.shape, (0, 0, rows.start - at.start, 0), shape) for it, at in sides)
    )
