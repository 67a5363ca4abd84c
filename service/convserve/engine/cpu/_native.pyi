from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convserve.checks import Array

# A pair is a pointer: which of a run's arrays, and a byte offset into it.
_Words = Sequence[int | float | tuple[int, int]]

checked: bool  # whether kernels assert their contracts

def processor_features() -> dict[str, bool]: ...
def exports() -> list[tuple[str, str, str, Kernel | int | list[int]]]:
    """The instruction set, the features needed, the name, and a kernel, function or figures."""

def allocate(nbytes: int, /) -> NDArray[np.uint8]:
    """Aligned to 64 bytes, and on huge pages if it is large."""

def best_classes(scores: Array, best: Array, classes: Array, /) -> None:
    """Writes each column's highest float32 score, and its row as int32."""

def suppress(boxes: Array, angles: Array, classes: Array, iou: float, limit: int, /) -> list[int]:
    """The positions of the boxes to keep; see native/detect/boxes.h. `angles` may be empty."""

class Kernel:
    def fields(self) -> dict[str, Any]:
        """Its arguments, as native/runtime/schema.h describes them."""

    def workspace(self, arguments: _Words, /) -> tuple[int, int]:
        """The bytes of each thread's scratch, and those that a step's launches share."""

class ThreadPool:
    def __init__(self, threads: int, cores: Sequence[int], /) -> None: ...

class Interrupt:
    def set(self, raised: bool, /) -> None: ...

class Program:
    overflowed: bool  # whether a result of the last run was too large for its type; Arm only

    def __init__(self, sizes: Sequence[int], inputs: int, /) -> None:
        """`sizes` are the bytes of a run's arrays: the arena, the inputs, then the outputs."""

    def add(
        self,
        kernel: Kernel,
        arguments: _Words,
        tasks: int,
        scratch_offset: int,
        scratch_per_thread: int,
        /,
    ) -> None: ...
    def run(
        self, pool: ThreadPool, interrupt: Interrupt, arrays: tuple[Array, ...], timed: bool, /
    ) -> tuple[float, list[float]]:
        """The seconds of all launches and, if timed, of each."""

    def replay(self, pool: ThreadPool, arena: Array, count: int, /) -> float: ...
