"""The flag of kernels/common/overflow.cl."""

import numpy as np
import pyopencl as cl

from convserve.engine.opencl._replay import Flag
from convserve.engine.opencl.runtime.arena import pinned_bytes

_LOWERED = np.zeros(1, np.int32)


class OverflowFlag:
    """A run fetches it with its outputs, since asking afterwards is another trip to the device."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        access = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.buffer = cl.Buffer(queue.context, access, hostbuf=_LOWERED)
        self._fetched = pinned_bytes(queue, _LOWERED.nbytes).view(_LOWERED.dtype)
        self._fetched[0] = 0
        self.native = Flag(self.buffer.int_ptr, self._fetched.ctypes.data)

    @property
    def raised(self) -> bool:
        """After the last run that fetched it."""
        return bool(self._fetched.item())

    def lower(self) -> None:
        cl.enqueue_copy(self._queue, self.buffer, _LOWERED)
        self._fetched[0] = 0
