"""One OpenCL device, with its algorithms and its forms."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyopencl as cl

from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.backend.device import DeviceInfo
from convserve.engine.backend.resource import Budget
from convserve.engine.opencl._replay import converts_halves
from convserve.engine.opencl.algorithms import algorithms_for
from convserve.engine.opencl.runtime.cuda_api import CudaApi
from convserve.engine.opencl.runtime.driver import DriverDevice
from convserve.engine.opencl.runtime.execution import OpenClContext
from convserve.engine.opencl.runtime.faults import driver_errors
from convserve.engine.opencl.runtime.sources import sources_digest
from convserve.engine.opencl.traits import Target, Traits
from convserve.ir.tensors import Form


class OfflineDevice(Target):
    """All that it takes to choose and describe launches, which needs no driver."""

    def __init__(self, traits: Traits) -> None:
        Target.__init__(self, traits)
        self.algorithms: Sequence[Algorithm[Any, Any, Any]] = algorithms_for(traits)

    def forms(self, precision: str) -> Sequence[Form]:
        dtype = "float16" if precision == "fp16" else "float32"
        if self.traits.large:
            layouts = ["nhwc", "nchw"] if precision == "fp16" else ["nchw"]
        else:
            layouts = ["nc4hw4"]
        if self.traits.subgroups:
            layouts.append("nc16hw16")
        return [Form(layout, dtype) for layout in layouts]


class OpenClDevice(OfflineDevice, DriverDevice):
    def __init__(
        self,
        handle: cl.Device,
        info: DeviceInfo,
        traits: Traits,
        cache_dir: Path | None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> None:
        OfflineDevice.__init__(self, traits)
        DriverDevice.__init__(self, handle, info, traits, cache_dir, budget, threads)
        self.cold_byte_seconds = self.costs.cold_share / self.bandwidth
        self.halves_in_transit = traits.large and converts_halves()
        self.model_error = self.costs.model_error
        self.specialises = self.family == "nvidia"  # the one whose model is fitted
        self.warpgroups = self.warpgroups and isinstance(self.api, CudaApi)
        # Slices that leave the device idle in part are slow, but a killed job is worse.
        unit_items = self.costs.lanes if traits.job_limit < math.inf else self.costs.busy_items
        self.fewest_slice_items = int(unit_items * traits.compute_units)

    @cached_property
    def fingerprint(self) -> str:
        parts = (
            self.identity,
            self.info.compute_units,
            sources_digest(),
            self.costs,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def open_context(self) -> OpenClContext:
        with driver_errors(self.info.name):
            return OpenClContext(self)
