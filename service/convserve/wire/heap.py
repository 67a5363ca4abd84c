"""Keeps glibc from returning each large message's memory to the kernel."""

from functools import cache

import numpy as np

_JUST_UNDER_THE_LIMIT = 31 << 20


@cache
def keep_freed_memory() -> None:
    """Otherwise every copy of a tensor lands on fresh pages, whose faults double a call's time.

    After freeing a mapped block of up to 32 MiB, glibc takes smaller ones from its heap and keeps
    twice that much when they are freed (mallopt(3), M_MMAP_THRESHOLD). This block is never
    touched, and a process that has set its own thresholds keeps them.
    """
    np.empty(_JUST_UNDER_THE_LIMIT, np.uint8)
