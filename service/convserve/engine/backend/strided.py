"""Rearranging and broadcasting in unblocked forms, as loops over strided memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convserve.checks import MAX_RANK
from convserve.ir.problems import Concat, Gather, Problem
from convserve.ir.tensors import CHANNEL_BLOCKS, Tensor


class Walk(NamedTuple):
    """A path through a buffer, in items."""

    first: int
    strides: tuple[int, ...]


class Loops(NamedTuple):
    """MAX_RANK nested loops, the outermost first, that move through dst in memory order."""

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
    return problem.src.layout not in CHANNEL_BLOCKS and problem.dst.layout not in CHANNEL_BLOCKS


def strides(tensor: Tensor) -> tuple[int, ...]:
    """For each logical axis. An axis of length 1 gets 0, so that it broadcasts."""
    stored = tensor.stored_shape
    steps = [math.prod(stored[axis + 1 :]) * (stored[axis] > 1) for axis in range(len(stored))]
    return (steps[0], steps[3], steps[1], steps[2]) if tensor.form.layout == "nhwc" else (*steps,)


def nest(lengths: Sequence[int], dst: Walk, *sources: Walk) -> Loops:
    """Orders the axes by dst's strides, and joins those that every walk takes in one run."""
    walks = (dst, *sources)
    merged: list[list[int]] = []  # for each loop, its length and then each walk's stride
    for axis in sorted(range(len(lengths)), key=lambda axis: -dst.strides[axis]):
        length, steps = lengths[axis], [walk.strides[axis] for walk in walks]
        if length == 1:
            continue
        if merged and merged[-1][1:] == [step * length for step in steps]:
            length *= merged.pop()[0]
        merged.append([length, *steps])
    columns = list(zip(*[[1] + [0] * len(walks)] * (MAX_RANK - len(merged)), *merged, strict=True))
    dst, *rest = (Walk(walk.first, steps) for walk, steps in zip(walks, columns[1:], strict=True))
    return Loops(columns[0], dst, tuple(rest))


def elementwise(problem: Problem) -> Loops:
    """Over every output value and what each input holds there."""
    walks = (Walk(0, strides(tensor)) for tensor in (problem.writes, *problem.reads))
    return nest(problem.output_shape, *walks)


def copies(problem: Problem) -> list[Copy]:
    """In order: a later one may write over an earlier one."""
    if isinstance(problem, Concat):
        return _concatenation(problem)
    if isinstance(problem, Gather):
        return _gathering(problem)
    return [Copy(0, elementwise(problem))]


def _concatenation(problem: Concat) -> list[Copy]:
    into, start, pieces = strides(problem.writes), 0, []
    for position, tensor in enumerate(problem.reads):
        dst = Walk(start * into[problem.axis], into)
        pieces.append(Copy(position, nest(tensor.shape, dst, Walk(0, strides(tensor)))))
        start += tensor.shape[problem.axis]
    return pieces


def _gathering(problem: Gather) -> list[Copy]:
    into, source = strides(problem.writes), strides(problem.reads[0])
    lengths, steps, src_first, dst_first = [], [], 0, 0
    for axis, (origin, start, step) in enumerate(
        zip(problem.order, problem.starts, problem.steps, strict=True)
    ):
        skipped = max(0, -start)
        lengths.append(min(problem.output_shape[axis] - skipped, problem.input_shape[origin]))
        steps.append(step * source[origin])
        src_first += (start + skipped) * source[origin]
        dst_first += skipped * into[axis]
    inside = Copy(0, nest(lengths, Walk(dst_first, into), Walk(src_first, tuple(steps))))
    if tuple(lengths) == problem.output_shape:
        return [inside]
    everywhere = nest(problem.output_shape, Walk(0, into), Walk(0, (0,) * len(into)))
    return [Copy(None, everywhere, problem.fill), inside]
