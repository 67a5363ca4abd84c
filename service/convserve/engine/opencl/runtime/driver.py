"""The driver's objects for one device: its context, programs and buffers."""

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
from convserve.engine.opencl.runtime.faults import driver_errors
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.runtime.programs import Programs
from convserve.engine.opencl.runtime.slices import SLICE_SECONDS
from convserve.engine.opencl.traits import Traits
from convserve.errors import ResourceExhausted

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
        serving: bool = False,
        threads: int | None = None,
    ) -> None:
        """`serving` spends device memory, where it must, so that builds hold up no calls."""
        super().__init__(Unlimited() if budget is None else budget)
        self.handle, self.info, self.traits = handle, info, traits
        self.copy_threads = min(
            _MOST_COPY_THREADS, threads or len(os.sched_getaffinity(0)) // 2 or 1
        )
        with driver_errors(info.name):
            self.context = cl.Context([handle])
            build_context = cl.Context([handle]) if serving and traits.vendor == "nvidia" else None
            self.alignment = max(handle.mem_base_addr_align // 8, 64)
            self._largest_buffer = handle.max_mem_alloc_size
            self.identity = repr(
                (info.description, info.driver, handle.version, handle.platform.version)
            )
        self.slice_seconds = SLICE_SECONDS
        self.import_function = 0
        if traits.imports_host_memory:
            self.import_function = extension_function(handle.platform.int_ptr, "clImportMemoryARM")
        binaries = DiskCache(cache_dir and cache_dir / "programs", _MOST_PROGRAM_BYTES)
        self.programs = Programs(self.context, self.identity, binaries, build_context)

    def check_size(self, nbytes: int, what: str) -> None:
        """Past the driver's limit the request is at fault, and the device is not."""
        if nbytes > self._largest_buffer:
            raise ResourceExhausted(
                f"{what} would take {nbytes} bytes; the largest buffer on {self.info.name} "
                f"is {self._largest_buffer}."
            )

    def upload(self, array: Array) -> cl.Buffer:
        self.check_size(array.nbytes, "the packed weights")
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        with driver_errors(self.info.name):
            return cl.Buffer(self.context, flags, hostbuf=np.ascontiguousarray(array))

    def compile(self, launches: Sequence[Launch]) -> None:
        with driver_errors(self.info.name):
            self.programs.prepare(launches)
