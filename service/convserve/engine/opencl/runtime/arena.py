"""A worker's memory: buffers on the device and, for a discrete card, pinned host memory."""

import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from convserve.checks import Array
from convserve.engine.backend.plan import ArenaRef
from convserve.engine.opencl.runtime.driver import DriverDevice

_LARGEST_FILL = 1 << 28  # NVIDIA's driver can hang on one fill of several GiB
_HOST_VISIBLE = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR


def pinned_bytes(queue: cl.CommandQueue, nbytes: int) -> Array:
    """Host memory that a card copies to and from while the host goes on."""
    buffer = cl.Buffer(queue.context, _HOST_VISIBLE, nbytes)
    access = cl.map_flags.READ | cl.map_flags.WRITE
    # pyopencl's stub leaves out the event that comes with the array.
    map_buffer: Any = cl.enqueue_map_buffer
    array: Array = map_buffer(queue, buffer, access, 0, nbytes, np.uint8)[0]
    return array


class Arena:
    """Its size is fixed. It goes back to the budget when the last reference to it is dropped."""

    def __init__(
        self, device: DriverDevice, queue: cl.CommandQueue, sizes: list[int], pinned_size: int
    ) -> None:
        device.check_size(max(sizes), "the call's tensors and scratch memory")
        self.sizes, self.pinned_size = sizes, pinned_size
        self.nbytes = sum(sizes) + pinned_size
        device.budget.reserve(self.nbytes)
        self._release = weakref.finalize(self, device.budget.release, self.nbytes)
        self.pinned_address = 0
        self._queue = queue
        try:
            self._allocate(device)
        except BaseException:
            self._release()
            raise

    def _allocate(self, device: DriverDevice) -> None:
        flags = _HOST_VISIBLE if device.traits.shares_host_memory else cl.mem_flags.READ_WRITE
        self.buffers = [cl.Buffer(device.context, flags, size) for size in self.sizes]
        if self.pinned_size:
            self._pinned = pinned_bytes(self._queue, self.pinned_size)
            self.pinned_address = self._pinned.ctypes.data

    def region(self, ref: ArenaRef) -> cl.Buffer:
        return self.buffers[0].get_sub_region(ref.offset, max(ref.nbytes, 1))

    def poison(self) -> None:
        # All ones is a NaN as a float and as a half.
        ones = np.full(1, 0xFF, np.uint8)
        for buffer, size in zip(self.buffers, self.sizes, strict=True):
            for at in range(0, size, _LARGEST_FILL):
                count = min(_LARGEST_FILL, size - at)
                cl.enqueue_fill_buffer(self._queue, buffer, ones, at, count).wait()
