from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from convserve.checks import Array

def instruction_sets() -> dict[str, tuple[int, int]]:
    """The lanes and registers of each set that is built and that this processor runs."""

def allocate(nbytes: int, /) -> NDArray[np.uint8]:
    """Aligned to 64 bytes, and on huge pages if it is large."""

class Pool:
    def __init__(self, threads: int, cores: Sequence[int], /) -> None: ...

class Program:
    def __init__(self, isa: str, sizes: Sequence[int], inputs: int, /) -> None:
        """`sizes` are the bytes of a run's arrays: the arena, the inputs, then the outputs."""

    def add(
        self,
        kernel: str,
        arguments: Sequence[int | float | tuple[int, int]],
        tasks: int,
        scratch_offset: int,
        scratch_per_thread: int,
        /,
    ) -> None:
        """A pair is a pointer: which of a run's arrays, and a byte offset into it."""

    def run(
        self, pool: Pool, arrays: tuple[Array, ...], timed: bool, /
    ) -> tuple[float, list[float]]:
        """The seconds of all launches and, if timed, of each."""

    def replay(self, pool: Pool, arena: Array, count: int, /) -> float: ...
