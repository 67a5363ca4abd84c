"""Linux's memfds and seals. A Python built for an old C library, as conda's is, has neither."""

import ctypes
import fcntl
import os

# From linux/memfd.h and linux/fcntl.h.
SEAL_SHRINK, SEAL_GROW = 2, 4
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS = 1033, 1034


def create(name: str, flags: int = 0) -> int:
    """An empty one that can be sealed."""
    flags |= _CLOSE_ON_EXEC | _ALLOW_SEALING
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), flags)
    if file < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return file


def seal(file: int, seals: int) -> None:
    fcntl.fcntl(file, _ADD_SEALS, seals)


def seals_of(file: int) -> int:
    return fcntl.fcntl(file, _GET_SEALS)
