"""Which threads Linux lets in first when every core is busy.

Since Linux 6.12, a thread that wakes with a shorter time slice than the running one takes its core
at once, though it gets no more time in all. Earlier kernels ignore the request. A new thread has
its creator's slice.
"""

import ctypes
import os
import platform
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
_SHORTEST_NANOSECONDS, _USUAL = 100_000, 0
_ATTRIBUTES = struct.Struct("IIQiIQQQ")  # struct sched_attr
_LIBC = ctypes.CDLL(None)


def take_usual_slices() -> None:
    """For a thread that computes."""
    _set_slice(_USUAL)


def take_short_slices() -> None:
    """For a thread that answers callers."""
    _set_slice(_SHORTEST_NANOSECONDS)


def _set_slice(nanoseconds: int) -> None:
    if sys.platform == "linux" and _SCHED_SETATTR and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _ATTRIBUTES.pack(
            _ATTRIBUTES.size, os.SCHED_OTHER, 0, nice, 0, nanoseconds, 0, 0
        )
        _LIBC.syscall(_SCHED_SETATTR, 0, attributes, 0)  # a sandbox may refuse, which is harmless
