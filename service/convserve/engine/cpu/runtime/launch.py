"""A kernel's launch as data, and the buffers that it may name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.ir.tensors import round_up

AnyAlgorithm = Algorithm[Any, Any, Any]

CACHE_LINE = 64


@dataclass(frozen=True)
class Buffer:
    """One of a step's buffers, which the kernel gets as a pointer."""

    kind: Literal["read", "write", "packed", "shared"]
    position: int = 0
    offset: int = 0  # in bytes


def read(position: int) -> Buffer:
    """In the order of `problem.reads`."""
    return Buffer("read", position)


def packed(position: int) -> Buffer:
    """In the order of the arrays that `pack` returned."""
    return Buffer("packed", position)


def shared(position: int) -> Buffer:
    """Workspace that lasts from one launch of a step to the next; see `recipe`."""
    return Buffer("shared", position)


INPUT = read(0)
OUTPUT = Buffer("write")

# A pointer, an Int, a double or a null pointer.
Argument = Buffer | int | float | None


@dataclass(frozen=True, kw_only=True)
class Launch:
    kernel: str  # as given to CONVSERVE_KERNEL
    arguments: tuple[Argument, ...]  # the fields of the kernel's struct, in order
    tasks: int
    stage: str
    operations: int
    scratch: int = 0  # bytes for each thread
    detail: str = ""

    @property
    def scratch_stride(self) -> int:
        """Threads share no cache line."""
        return round_up(self.scratch, CACHE_LINE)


def recipe(threads: int, launches: Sequence[Launch], shared_bytes: Sequence[int] = ()) -> Recipe:
    """The workspace is the shared buffers, then the threads' scratch if a launch has any."""
    scratch = threads * max(launch.scratch_stride for launch in launches)
    return Recipe(tuple(launches), (*shared_bytes, scratch) if scratch else tuple(shared_bytes))
