"""A lane's memory: one buffer on the device and, for a discrete card, pinned host memory."""

import weakref
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from convserve.engine.plan import ArenaRef

if TYPE_CHECKING:
    from convserve.engine.opencl.device import OpenClDevice


class Arena:
    """Its size is fixed. It goes back to the budget when the last reference to it is dropped."""

    def __init__(
        self, device: "OpenClDevice", queue: cl.CommandQueue, size: int, pinned_size: int
    ) -> None:
        device.check_size(size, "the call's tensors and scratch memory")
        device.budget.reserve(size + pinned_size)
        self._release = weakref.finalize(self, device.budget.release, size + pinned_size)
        self.size, self.pinned_size = size, pinned_size
        self.pinned_address = 0
        self._queue = queue
        try:
            self._allocate(device)
        except BaseException:
            self._release()
            raise

    def _allocate(self, device: "OpenClDevice") -> None:
        host_visible = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        flags = host_visible if device.traits.shares_host_memory else cl.mem_flags.READ_WRITE
        self._buffer = cl.Buffer(device.context, flags, self.size)
        if self.pinned_size:
            pinned = cl.Buffer(device.context, host_visible, self.pinned_size)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned, _ = cl.enqueue_map_buffer(
                self._queue, pinned, access, 0, self.pinned_size, np.uint8
            )
            self.pinned_address = self._pinned.ctypes.data

    def region(self, ref: ArenaRef) -> cl.Buffer:
        return self._buffer.get_sub_region(ref.offset, max(ref.nbytes, 1))

    def poison(self) -> None:
        # All ones is a NaN as a float and as a half.
        cl.enqueue_fill_buffer(self._queue, self._buffer, np.uint8(255), 0, self.size).wait()
