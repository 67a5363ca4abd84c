"""A kernel's launch as data, and the buffers that it may name."""

from collections.abc import Sequence
from typing import NamedTuple

from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import _native

CACHE_LINE = 64
READ, WRITE, PACKED, SHARED = range(4)


class Buffer(NamedTuple):
    """One of a step's buffers, which the kernel gets as a pointer."""

    kind: int
    position: int = 0


def read(position: int) -> Buffer:
    """In the order of `problem.reads`."""
    return Buffer(READ, position)


def packed(position: int) -> Buffer:
    """In the order of the arrays that `pack` returned."""
    return Buffer(PACKED, position)


def shared(position: int) -> Buffer:
    """Workspace that lasts from one launch of a step to the next; see `recipe`."""
    return Buffer(SHARED, position)


INPUT = read(0)
OUTPUT = Buffer(WRITE)

Word = Buffer | int | float


class Launch(NamedTuple):
    """Made by `Library.launch`."""

    kernel: _native.Kernel
    words: Sequence[Word]  # the kernel's struct of arguments
    pointers: Sequence[int]  # which of the words are Buffers
    tasks: int
    stage: str
    operations: int
    detail: str
    scratch: int  # bytes for each thread, in whole cache lines
    shared: int  # bytes that the kernel wants in `shared(0)`


def recipe(threads: int, launches: Sequence[Launch], shared_bytes: Sequence[int] = ()) -> Recipe:
    """The workspace is the shared buffers, then the threads' scratch if a launch has any."""
    scratch = threads * max(launch.scratch for launch in launches)
    return Recipe(tuple(launches), (*shared_bytes, scratch) if scratch else tuple(shared_bytes))
