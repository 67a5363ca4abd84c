"""The flag of kernels/common/overflow.cl."""

import numpy as np

from convserve.engine.opencl._replay import Flag
from convserve.engine.opencl.runtime.api import Api, Handle

_BYTES = 4


class OverflowFlag:
    """A run fetches it with its outputs, since asking afterwards is another trip to the device."""

    def __init__(self, api: Api, queue: Handle) -> None:
        self._api, self._queue, self.buffer = api, queue, api.buffer(_BYTES)
        self._fetched = api.pinned(queue, _BYTES).view(np.int32)
        self.native = Flag(self.buffer.int_ptr, self._fetched.ctypes.data)
        self.lower()

    @property
    def raised(self) -> bool:
        """After the last run that fetched it."""
        return bool(self._fetched.item())

    def lower(self) -> None:
        self._api.fill(self._queue, self.buffer, 0, _BYTES)
        self._fetched[0] = 0
