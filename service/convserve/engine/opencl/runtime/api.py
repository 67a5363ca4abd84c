"""What the runtime asks of a driver: OpenCL's, or on an NVIDIA card CUDA's.

Kernels are OpenCL C under both.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from convserve.checks import Array
from convserve.engine.opencl import _replay
from convserve.engine.opencl.runtime.launch import Launch


class Handle(Protocol):
    """It gives back what the driver made when its last reference is dropped."""

    @property
    def int_ptr(self) -> int: ...


Value = Handle | int | float | None  # a kernel's argument; None is a null pointer


class Kernel(NamedTuple):
    """Ready to launch. The last two are as `_replay.Launch` takes them."""

    handle: Handle
    most_items: int | None  # of a work group; None if the kernel fixes its size
    arguments: Sequence[int] = ()
    local_bytes: int = 0


class Api(ABC):
    """Safe to use from several threads. Its errors are those that `driver_errors` knows."""

    native: _replay.Api
    revision: str  # changes whenever the same source would give another binary
    most_groups: tuple[int, ...]  # on each axis of one launch

    @abstractmethod
    def build(self, source: str, registers: int) -> tuple[Any, bytes]:
        """A program, and its binary if there is one. Raises BuildError."""

    @abstractmethod
    def load(self, binary: bytes, registers: int) -> Any:
        """The program again. Raises BuildError if the driver refuses it."""

    @abstractmethod
    def kernel(
        self, program: Any, launch: Launch, arguments: Sequence[Value], overflow: Handle
    ) -> Kernel:
        """`overflow` follows the arguments if the kernel has an OVERFLOW_PARAMETER."""

    @abstractmethod
    def queue(self) -> Handle: ...

    @abstractmethod
    def timed_queue(self, queue: Handle) -> tuple[Handle, _replay.Timer]:
        """For the timed calls of the worker that has `queue`."""

    @abstractmethod
    def buffer(self, nbytes: int) -> Handle: ...

    @abstractmethod
    def constant(self, array: Array) -> Handle:
        """A read-only buffer with a copy of this C-contiguous array."""

    @abstractmethod
    def pinned(self, queue: Handle, nbytes: int) -> Array:
        """Host memory that a card copies to and from while the host goes on."""

    @abstractmethod
    def fill(self, queue: Handle, buffer: Handle, byte: int, nbytes: int) -> None:
        """Waits until it is done."""
