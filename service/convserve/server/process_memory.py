"""How much memory this process may have, and how much it has."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from convserve.engine.cpu.runtime.host import cgroup_folders, memory_bytes

# The interpreter, the libraries and gRPC's threads, before any layer is loaded.
FIXED_BYTES = 112 << 20
# Of the rest. What remains is for copies inside gRPC, malloc's spare pages, and other programs.
_BUDGET_SHARE = 0.5
_LEAST_BUDGET = 16 << 20
_SMALL_LIMIT = 1 << 30
# M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. A 1080p colour frame still fits the heap.
_FRUGAL_MALLOC = {-1: 32 << 20, -3: 8 << 20, -8: 2}
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class MemoryLimit(NamedTuple):
    nbytes: int
    source: str  # "RAM", or the name of a cgroup's file

    @property
    def default_budget(self) -> int:
        return max(int(_BUDGET_SHARE * (self.nbytes - FIXED_BYTES)), _LEAST_BUDGET)


def memory_limit(root: Path = Path("/")) -> MemoryLimit:
    """The box's RAM, or the tightest limit on this process's cgroup and those above it."""
    limits = [MemoryLimit(memory_bytes(), "RAM")]
    for folder in cgroup_folders("memory", root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(MemoryLimit(int((folder / name).read_text()), name))
    return min(limits)


def private_bytes() -> int:
    """Resident, less the libraries' files and callers' shared memory."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = file.read(128).split()
    except OSError:  # out of descriptors, perhaps
        return 0
    return (int(resident) - int(shared)) * _PAGE_BYTES


def peak_bytes() -> int:
    """The most that has been resident. getrusage's figure may be that of the parent process."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def return_freed_memory() -> None:
    """To the kernel, from malloc's spare pages."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def suit_malloc_to(limit: MemoryLimit) -> None:
    """Under a small limit, spare pages cost more than the page faults that they save."""
    if limit.nbytes <= _SMALL_LIMIT:
        with suppress(AttributeError):
            for option, value in _FRUGAL_MALLOC.items():
                ctypes.CDLL(None).mallopt(option, value)
