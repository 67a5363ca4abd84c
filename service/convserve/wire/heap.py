"""Keeps glibc from returning each large message's memory to the kernel.

Otherwise every copy of a tensor, gRPC's own among them, lands on fresh pages, whose faults double
a call's time. After freeing a mapped block of up to 32 MiB, glibc takes smaller ones from its heap
and keeps twice that much when they are freed (mallopt(3), M_MMAP_THRESHOLD). A process that has
set its own thresholds keeps them.
"""

from functools import cache

import numpy as np

_SMALLEST = 128 << 10  # glibc's own first threshold
_JUST_UNDER_THE_LIMIT = 31 << 20
_COPIES = 8


def keep_freed_memory_for(message_bytes: int) -> None:
    if message_bytes >= _SMALLEST:
        _free_a_block(min(_COPIES << message_bytes.bit_length(), _JUST_UNDER_THE_LIMIT))


@cache
def _free_a_block(nbytes: int) -> None:
    np.empty(nbytes, np.uint8)  # never touched
