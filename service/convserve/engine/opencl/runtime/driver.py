"""The driver's objects for one device: its API, programs and buffers."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from convserve.checks import Array
from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.backend.disk_cache import DiskCache
from convserve.engine.backend.resource import Budget, Unlimited
from convserve.engine.opencl._replay import extension_function
from convserve.engine.opencl.runtime.api import Api, Handle
from convserve.engine.opencl.runtime.cuda_api import open_cuda
from convserve.engine.opencl.runtime.faults import driver_errors
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.runtime.opencl_api import OpenClApi
from convserve.engine.opencl.runtime.programs import Programs
from convserve.engine.opencl.runtime.slices import SLICE_SECONDS
from convserve.engine.opencl.traits import Traits
from convserve.errors import ResourceExhausted

_SMALL_GROUP, _LARGE_GROUP = 64, 256
_MOST_COPY_THREADS = 4
_MOST_PROGRAM_BYTES = 256 << 20


class DriverDevice(Device):
    fewest_slice_items: int  # a slice of a launch has at least about this many work items

    def __init__(
        self,
        handle: cl.Device,
        info: DeviceInfo,
        traits: Traits,
        cache_dir: Path | None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(Unlimited() if budget is None else budget)
        self.handle, self.info, self.traits = handle, info, traits
        self.copy_threads = min(
            _MOST_COPY_THREADS, threads or len(os.sched_getaffinity(0)) // 2 or 1
        )
        with driver_errors(info.name):
            cuda = open_cuda(handle, traits.is_hopper) if traits.has_cuda else None
            self.api: Api = cuda or OpenClApi(handle, traits.shares_host_memory)
            self.alignment = max(handle.mem_base_addr_align // 8, 64)
            self._largest_buffer = handle.max_mem_alloc_size
            versions = info.driver, handle.version, handle.platform.version
        self.identity = repr((info.description, *versions, self.api.revision))
        self.slice_seconds = SLICE_SECONDS
        self.import_function = 0
        if traits.imports_host_memory:
            self.import_function = extension_function(handle.platform.int_ptr, "clImportMemoryARM")
        binaries = DiskCache(cache_dir and cache_dir / "programs", _MOST_PROGRAM_BYTES)
        self.programs = Programs(self.api, self.identity, binaries)

    def group_items(self, items: int) -> int:
        """For a launch that takes any size. A card starts small work groups too slowly."""
        fills = self.traits.large and items >= _LARGE_GROUP * self.traits.compute_units
        return _LARGE_GROUP if fills else _SMALL_GROUP

    def check_size(self, nbytes: int, what: str) -> None:
        """Past the driver's limit the request is at fault, and the device is not."""
        if nbytes > self._largest_buffer:
            raise ResourceExhausted(
                f"{what} would take {nbytes} bytes; the largest buffer on {self.info.name} "
                f"is {self._largest_buffer}."
            )

    def upload(self, array: Array) -> Handle:
        self.check_size(array.nbytes, "the packed weights")
        with driver_errors(self.info.name):
            return self.api.constant(np.ascontiguousarray(array))

    def compile(self, launches: Sequence[Launch]) -> None:
        with driver_errors(self.info.name):
            self.programs.prepare(launches)
