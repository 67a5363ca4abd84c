"""A worker's memory: buffers on the device and, for a discrete card, pinned host memory."""

import weakref
from typing import cast

import pyopencl as cl

from convserve.engine.backend.plan import ArenaRef
from convserve.engine.opencl.runtime.api import Handle
from convserve.engine.opencl.runtime.driver import DriverDevice


class Arena:
    """Its size is fixed. It goes back to the budget when the last reference to it is dropped."""

    def __init__(
        self, device: DriverDevice, queue: Handle, sizes: list[int], pinned_size: int
    ) -> None:
        device.check_size(max(sizes), "the call's tensors and scratch memory")
        self.sizes, self.pinned_size = sizes, pinned_size
        self.nbytes = sum(sizes) + pinned_size
        device.budget.reserve(self.nbytes)
        self._release = weakref.finalize(self, device.budget.release, self.nbytes)
        self.pinned_address = 0
        self._api, self._queue = device.api, queue
        try:
            self._allocate()
        except BaseException:
            self._release()
            raise

    def _allocate(self) -> None:
        self.buffers = list(map(self._api.buffer, self.sizes))
        if self.pinned_size:
            self._pinned = self._api.pinned(self._queue, self.pinned_size)
            self.pinned_address = self._pinned.ctypes.data

    def region(self, ref: ArenaRef) -> Handle:
        """Not on NVIDIA, where the layout gives each region a whole buffer."""
        return cast(cl.Buffer, self.buffers[0]).get_sub_region(ref.offset, max(ref.nbytes, 1))

    def poison(self) -> None:
        for buffer, size in zip(self.buffers, self.sizes, strict=True):
            self._api.fill(self._queue, buffer, 0xFF, size)  # a NaN as a float and as a half
