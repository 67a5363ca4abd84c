"""The processor as a Device."""

import hashlib
import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from convserve.checks import Array, one_of, whole
from convserve.engine.backend.cost_table import load_costs
from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.backend.resource import Budget, Unlimited
from convserve.engine.cpu import _native
from convserve.engine.cpu.algorithms import ALGORITHMS
from convserve.engine.cpu.costs import Costs
from convserve.engine.cpu.runtime import host
from convserve.engine.cpu.runtime.execution import CpuContext, allocate
from convserve.engine.cpu.runtime.launch import CACHE_LINE
from convserve.engine.cpu.runtime.library import libraries
from convserve.errors import invalid, shown
from convserve.ir.tensors import Form

_MOST_THREADS = 1024


def supported_isas() -> tuple[str, ...]:
    """The instruction sets that are built and that this processor runs, best first."""
    return tuple(libraries())


class CpuDevice(Device):
    """All its workers share one pool of `threads`, held to `cores` if those are given."""

    alignment = CACHE_LINE
    nests_tensors = True
    model_error = 10.0  # a large kernel would take seconds by the direct algorithm
    fuses_upsampling = True

    def __init__(
        self,
        threads: int | None = None,
        cores: Collection[int] | None = None,
        budget: Budget | None = None,
        isa: str | None = None,
    ) -> None:
        super().__init__(budget or Unlimited())
        usable = _checked_cores(cores)
        self.isa = _checked_isa(isa)
        self.library = libraries()[self.isa]
        self.algorithms = [it for it in ALGORITHMS if it.requires <= self.library.features]
        self.family = host.processor_family(usable)
        self.costs = load_costs(Costs, self.family)
        self.cold_byte_seconds = self.costs.cold_byte_seconds
        self.lanes, self.registers = self.library.figures("vector")
        self.threads = _checked_threads(threads, len(usable))
        # The smallest of a big.LITTLE chip's caches; many Arm boards report none.
        self.l2_bytes = min(host.cache_bytes(core, 2) or 256 << 10 for core in usable)
        # A server's larger cache is shared with dozens of cores, and is little faster than memory.
        self.last_cache_bytes = min(host.cache_bytes(usable[0], 3) or self.l2_bytes, 32 << 20)
        self._pool = _native.ThreadPool(self.threads, [] if cores is None else usable)
        self.info = DeviceInfo(
            name="cpu",
            description=host.processor_name(),
            driver=self.isa,
            is_gpu=False,
            compute_units=self.threads,
            memory_bytes=host.memory_bytes(),
            shares_host_memory=True,
            features=tuple(sorted(self.library.features - {self.isa})),
        )

    @property
    def fingerprint(self) -> str:
        caches = f"{self.l2_bytes} {self.last_cache_bytes}"
        return f"{self.info.description} {caches} {self.isa} {self.threads} {_code_hash()}"

    def forms(self, precision: str) -> Sequence[Form]:
        if precision == "fp16" and "fp16" in self.library.features:
            return Form("nhwc", "float16"), Form("nhwc"), Form("nchw")
        return Form("nhwc"), Form("nchw")

    def upload(self, array: Array) -> Array:
        if not array.flags.c_contiguous or array.ctypes.data % CACHE_LINE:
            copy = allocate(array.nbytes).view(array.dtype).reshape(array.shape)
            copy[...] = array
            return copy
        return array

    def compile(self, launches: Sequence[Any]) -> None:
        """The kernels were compiled with the package."""

    def open_context(self) -> CpuContext:
        return CpuContext(self._pool, self.budget)


def _checked_isa(isa: str | None) -> str:
    field = "isa" if isa else "CONVSERVE_CPU_ISA"
    return one_of(field, isa or os.environ.get(field) or supported_isas()[0], supported_isas())


def _checked_cores(cores: Collection[int] | None) -> list[int]:
    allowed = host.allowed_cores()
    if cores is not None and not (cores and allowed.issuperset(cores)):
        raise invalid("cores", list(cores), f"some of this process's: {shown(sorted(allowed))}")
    return sorted(allowed if cores is None else set(cores))


def _checked_threads(threads: int | None, cores: int) -> int:
    if threads is None:
        return host.default_threads(cores)
    return whole("threads", threads, 1, _MOST_THREADS)


@cache
def _code_hash() -> str:
    """Of the kernels and of the modules that say what a variant means."""
    digest = hashlib.sha256()
    for path in (Path(_native.__file__), *sorted(Path(__file__).parent.rglob("*.py"))):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
