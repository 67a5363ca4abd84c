"""One OpenCL device: its context, programs and weights."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyopencl as cl

from convserve.engine.device import Device, DeviceInfo
from convserve.engine.opencl._replay import converts_halves, extension_function
from convserve.engine.opencl.algorithms import algorithms_for
from convserve.engine.opencl.binaries import BinaryCache
from convserve.engine.opencl.faults import driver_errors
from convserve.engine.opencl.lane import OpenClLane
from convserve.engine.opencl.launch import Launch
from convserve.engine.opencl.programs import Programs
from convserve.engine.opencl.sources import sources_digest
from convserve.engine.opencl.traits import Traits
from convserve.engine.resource import Budget, Unlimited
from convserve.engine.tensors import Form
from convserve.errors import ResourceExhausted
from convserve.model.checks import Array

_MOST_COPY_THREADS = 4


class OpenClDevice(Device):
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
        self.algorithms = algorithms_for(traits)
        self.cold_byte_seconds = 0.5 / traits.bandwidth  # about half hides behind the arithmetic
        self.halves_in_transit = traits.large and converts_halves()
        self.copy_threads = min(
            _MOST_COPY_THREADS, threads or len(os.sched_getaffinity(0)) // 2 or 1
        )
        if traits.family == "nvidia":  # the only cost models that were fitted to timings
            self.model_error = 3.0
        with driver_errors(info.name):
            self.context = cl.Context([handle])
            workshop = cl.Context([handle]) if serving and traits.family == "nvidia" else None
            self.alignment = max(handle.mem_base_addr_align // 8, 64)
            self._largest_buffer = handle.max_mem_alloc_size
            self._identity = repr(
                (info.description, info.driver, handle.version, handle.platform.version)
            )
        self.import_function = 0
        if traits.imports_host_memory:
            self.import_function = extension_function(handle.platform.int_ptr, "clImportMemoryARM")
        binaries = BinaryCache(None if cache_dir is None else cache_dir / "programs")
        self.programs = Programs(self.context, self._identity, binaries, workshop)

    @cached_property
    def fingerprint(self) -> str:
        parts = self._identity, self.info.compute_units, sources_digest()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def forms(self, precision: str) -> Sequence[Form]:
        dtype = "float16" if precision == "fp16" else "float32"
        if self.traits.large:
            layouts = ["nhwc", "nchw"] if precision == "fp16" else ["nchw"]
        else:
            layouts = ["nc4hw4"]
        if self.traits.subgroups:
            layouts.append("nc16hw16")
        return [Form(layout, dtype) for layout in layouts]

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

    def open_lane(self) -> OpenClLane:
        with driver_errors(self.info.name):
            return OpenClLane(self)
