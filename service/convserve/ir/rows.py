"""A problem for only some rows of its image, where those need only some rows of its inputs."""

import math
from dataclasses import replace
from typing import NamedTuple

from convserve.ir.access import Access
from convserve.ir.constants import Constants
from convserve.ir.graph import Task
from convserve.ir.problems import Convert, Elementwise, Reduce, Resize, StridedCopy
from convserve.ir.problems.copy import Piece
from convserve.ir.problems.lines import AlongLines
from convserve.ir.problems.quantised import Combine, Lookup
from convserve.ir.problems.window import Windowed
from convserve.ir.tensors import Tensor, ceil_div, round_up

_ROW = 2  # the axis


class Band(NamedTuple):
    task: Task  # with the shapes of the rows below
    reads: tuple[range | None, ...]  # None for all of an operand
    writes: range  # those that were asked for, and perhaps a few more


def band_of(task: Task, rows: range) -> Band | None:
    """None if these rows cannot be computed apart from the others."""
    problem = task.problem
    if len(problem.output_shape) != 4 or len(problem.input_shape) != 4:
        return None
    if isinstance(problem, Windowed):
        return _windows(task, problem, rows)
    if isinstance(problem, Resize):
        return _resized(task, rows)
    if isinstance(problem, StridedCopy):
        return _copied(task, problem, rows)
    across = isinstance(problem, AlongLines | Reduce) and _ROW not in problem.axes
    if across or isinstance(problem, Elementwise | Convert | Lookup | Combine):
        tall = (len(it.shape) == 4 and it.shape[_ROW] > 1 for it in problem.reads)
        return _band(task, [rows if it else None for it in tall], rows)
    return None


def with_rows(tensor: Tensor, rows: range | None) -> Tensor:
    if rows is None:
        return tensor
    return tensor._replace(shape=(*tensor.shape[:_ROW], len(rows), tensor.shape[3]))


def _band(task: Task, reads: list[range | None], rows: range, **changes: object) -> Band:
    changes["reads"] = tuple(map(with_rows, task.problem.reads, reads))
    changes["writes"] = with_rows(task.problem.writes, rows)
    problem = replace(task.problem, **changes)  # type: ignore[arg-type]
    return Band(task._replace(problem=problem), tuple(reads), rows)


def _windows(task: Task, problem: Windowed, rows: range) -> Band | None:
    height, _, taps, stride, dilation, pad = problem.along(0)
    first, end = rows[0] * stride - pad, rows[-1] * stride - pad + (taps - 1) * dilation + 1
    needed = range(max(first, 0), min(end, height))
    top, bottom = max(-first, 0), min(max(end - height, 0), problem.pads[2])
    mode, pads = getattr(problem, "padding_mode", "zeros"), (top, problem.pads[1], bottom)
    if len(needed) <= max(top, bottom) or (mode == "circular" and (top or bottom)):
        return None
    changes: dict[str, object] = {"pads": (*pads, problem.pads[3])}
    if mode != "zeros" and not (any(pads) or problem.pads[3]):
        changes["padding_mode"] = "zeros"
    others = len(problem.reads) - 1  # a residual, a call's weight and bias, or all three
    return _band(task, [needed, *[rows] * (others % 2), *[None] * (others & ~1)], rows, **changes)


def _resized(task: Task, rows: range) -> Band:
    assert task.constants is not None
    sources, weights, *rest = task.constants.load()
    sources, weights = sources[rows.start : rows.stop], weights[rows.start : rows.stop]
    needed = range(int(sources.min()), int(sources.max()) + 1)
    tables = Constants.of((task.constants.key, rows), sources - needed.start, weights, *rest)
    return _band(task._replace(constants=tables), [needed], rows)


def _copied(task: Task, problem: StridedCopy, rows: range) -> Band | None:
    if any(len(it.shape) != 4 for it in problem.reads):
        return None
    period = math.lcm(*(_down(it.target)[1] for it in problem.pieces))
    end = min(round_up(rows.stop, period), problem.output_shape[_ROW])
    rows = range(rows.start // period * period, end)
    cuts = [_cut(piece, rows) for piece in problem.pieces]
    kept = [(at, *cut) for at, cut in enumerate(cuts) if cut and cut[1]]
    if None in cuts or not kept:
        return None
    positions, pieces, needed = zip(*kept, strict=True)
    fewer = replace(problem, reads=tuple(problem.reads[at] for at in positions))
    task = task._replace(problem=fewer, reads=tuple(task.reads[at] for at in positions))
    return _band(task, list(needed), rows, pieces=pieces)


def _down(target: Access) -> tuple[int | None, int]:
    """Which of its runs is the outermost down the image, and that one's step."""
    steps = {at: it.step for at, it in enumerate(target.runs) if it.axis == _ROW}
    outer = max(steps, key=steps.__getitem__, default=None)
    return outer, 1 if outer is None else steps[outer]


def _inner_rows(access: Access, outer: int | None) -> list[int]:
    """How far each of the other runs reaches down the image."""
    others = (it for at, it in enumerate(access.runs) if at != outer and it.axis == _ROW)
    return [(it.length - 1) * it.step for it in others]


def _cut(piece: Piece, rows: range) -> tuple[Piece, range] | None:
    """The part of it that writes these rows, and the rows which that reads: perhaps none."""
    (source, target), (outer, step) = piece, _down(piece.target)
    below, spans = _inner_rows(target, outer), _inner_rows(source, outer)
    run = None if outer is None else source.runs[outer]
    if step < 1 or min((0, *below, *spans)) < 0 or (run and run.step and run.axis != _ROW):
        return None
    top, count, pace = target.starts[_ROW], run.length if run else 1, run.step if run else 0
    if top % step + sum(below) >= step:
        return None
    first, end = (min(max(ceil_div(it - top, step), 0), count) for it in (rows.start, rows.stop))
    if first == end:
        return piece, range(0)
    ends = [source.starts[_ROW] + at * pace for at in (first, end - 1)]
    needed = range(min(ends), max(ends) + sum(spans) + 1)

    def narrowed(access: Access, held: range, row: int) -> Access:
        base, starts, runs = list(access.base), list(access.starts), access.runs
        base[_ROW], starts[_ROW] = len(held), row - held.start
        if outer is not None:
            runs[outer] = runs[outer]._replace(length=end - first)
        return Access.of_runs(tuple(base), starts, runs)

    written = narrowed(target, rows, top + first * step)
    return Piece(narrowed(source, needed, ends[0]), written), needed
