"""Arrays that kill the process which reads or writes past them."""

import ctypes
import mmap

import numpy as np

from convserve.ir.tensors import round_up


def against_a_wall(array, side):
    """A copy that starts or ends at a page which may not be touched."""
    page, size = mmap.PAGESIZE, round_up(array.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for wall in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(wall.ctypes, ctypes.c_size_t(page), 0) == 0
    start = page if side == "start" else page + size - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
