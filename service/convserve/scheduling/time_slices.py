"""Which threads Linux lets in first when every core is busy.

Since Linux 6.12, a thread that wakes with a shorter time slice than the running one takes its core
at once, though it gets no more time in all. Earlier kernels ignore the request. A new thread has
its creator's slice, and its timer slack: how late a timed wait may end. Waiting for the GIL is one.
"""

import ctypes
import os
import platform
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
_SHORTEST_NANOSECONDS, _USUAL = 100_000, 0
_SET_TIMERSLACK = 29
_TIGHT_SLACK, _USUAL_SLACK = 1_000, 50_000
_ATTRIBUTES = struct.Struct("IIQiIQQQ")  # struct sched_attr
_LIBC = ctypes.CDLL(None)


def take_usual_slices() -> None:
    """For a thread that computes."""
    _set_slice(_USUAL)
    set_timer_slack(_USUAL_SLACK)


def take_short_slices() -> None:
    """For a thread that answers callers."""
    _set_slice(_SHORTEST_NANOSECONDS)
    set_timer_slack(_TIGHT_SLACK)


def set_timer_slack(nanoseconds: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(_SET_TIMERSLACK, ctypes.c_ulong(nanoseconds), 0, 0, 0)


def _set_slice(nanoseconds: int) -> None:
    if sys.platform == "linux" and _SCHED_SETATTR and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _ATTRIBUTES.pack(
            _ATTRIBUTES.size, os.SCHED_OTHER, 0, nice, 0, nanoseconds, 0, 0
        )
        _LIBC.syscall(_SCHED_SETATTR, 0, attributes, 0)  # a sandbox may refuse, which is harmless
