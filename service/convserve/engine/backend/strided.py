"""Rearranging and broadcasting in unblocked forms, as loops over strided memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.ir.access import Walk
from convserve.ir.problems import Convert, Problem, Reduce, StridedCopy
from convserve.ir.tensors import Tensor


class Loops(NamedTuple):
    """Nested loops, the outermost first,."""

    lengths: tuple[int, ...]
    dst: Walk
    sources: tuple[Walk, ...]

    @property
    def steps(self) -> int:
        return math.prod(self.lengths)

    def swapped(self, one: int, other: int) -> "Loops":
        def swap(values: tuple[int, ...]) -> tuple[int, ...]:
            items = list(values)
            items[one], items[other] = items[other], items[one]
            return tuple(items)

        dst, *sources = (Walk(it.first, swap(it.strides)) for it in (self.dst, *self.sources))
        return Loops(swap(self.lengths), dst, tuple(sources))


class Copy(NamedTuple):
    position: int | None  # of the input that it reads; None writes `fill`
    loops: Loops
    fill: float = 0.0


def is_strided(problem: Problem) -> bool:
    return not any(tensor.form.is_blocked for tensor in (*problem.reads, problem.writes))


def broadcast(tensor: Tensor) -> Walk:
    """For each logical axis. An axis of length 1 gets 0, so that it repeats."""
    pairs = zip(tensor.shape, tensor.strides, strict=True)
    return Walk(0, tuple(0 if length == 1 else stride for length, stride in pairs))


def nest(lengths: Sequence[int], dst: Walk, *sources: Walk) -> Loops:
    """Orders the axes by dst's strides, and joins those that every walk takes in one run.

    There are at least two loops.
    """
    walks = (dst, *sources)
    merged: list[list[int]] = []  # for each loop, its length and then each walk's stride
    for axis in sorted(range(len(lengths)), key=lambda axis: -dst.strides[axis]):
        length, steps = lengths[axis], [walk.strides[axis] for walk in walks]
        if length == 1:
            continue
        if merged and merged[-1][1:] == [step * length for step in steps]:
            length *= merged.pop()[0]
        merged.append([length, *steps])
    padding = [[1] + [0] * len(walks)] * (2 - len(merged))
    columns = list(zip(*padding, *merged, strict=True))
    dst, *rest = (Walk(walk.first, steps) for walk, steps in zip(walks, columns[1:], strict=True))
    return Loops(columns[0], dst, tuple(rest))


def elementwise(problem: Problem) -> Loops:
    """Over every output value and what each input holds there."""
    return nest(problem.output_shape, *map(broadcast, (problem.writes, *problem.reads)))


def copies(problem: Convert | StridedCopy) -> list[Copy]:
    """In order: a later one may write over an earlier one."""
    if isinstance(problem, Convert):
        return [Copy(0, elementwise(problem))]
    found = []
    if problem.fill is not None:
        found.append(
            Copy(None, nest(problem.output_shape, broadcast(problem.writes)), problem.fill)
        )
    for position, (piece, tensor) in enumerate(zip(problem.pieces, problem.reads, strict=True)):
        walks = piece.target.walk(problem.writes), piece.source.walk(tensor)
        found.append(Copy(position, nest(piece.lengths, *walks)))
    return found


def reduction(problem: Reduce) -> tuple[Loops, Loops, bool]:
    """The loops that are kept, those that are reduced, and whether memory runs along the latter."""
    shape = problem.chain_shape
    lead = next((it for it in problem.reads if it.shape == shape), Tensor(shape))
    whole = nest(shape, *map(broadcast, (lead, problem.writes, *problem.reads)))
    dst, *sources = whole.sources

    def part(kept: bool) -> Loops:
        axes = [at for at, n in enumerate(whole.lengths) if n > 1 and bool(dst.strides[at]) == kept]
        first, *rest = (
            Walk(it.first, tuple(it.strides[at] for at in axes) or (0,)) for it in (dst, *sources)
        )
        return Loops(tuple(whole.lengths[at] for at in axes) or (1,), first, tuple(rest))

    return part(True), part(False), not dst.strides[-1]
