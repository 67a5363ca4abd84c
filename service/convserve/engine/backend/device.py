"""What a back end provides: a Device, each worker's WorkerContext on it, and Executions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from time import thread_time
from typing import Any, NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.backend.plan import Plan
from convserve.engine.backend.resource import Budget, Resources
from convserve.ir.tensors import Form


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str  # "cpu" or "opencl:N"
    description: str  # the hardware's own name
    driver: str  # for the CPU, the instruction set in use
    is_gpu: bool  # False for the CPU, and for an OpenCL runtime that is really one
    compute_units: int  # for the CPU, threads
    memory_bytes: int
    shares_host_memory: bool
    features: tuple[str, ...] = ()  # such as "fp16", "subgroups", "tensor-cores"


class Timings(NamedTuple):
    """Seconds. `kernels` lines up with `Plan.kernels`, or is empty if the call was not timed."""

    upload: float
    compute: float
    download: float
    kernels: Sequence[float]


class Execution(ABC):
    """A Plan bound to one WorkerContext, ready to replay. Mutable and never shared.

    It binds itself again when the WorkerContext's arena has grown. Driver errors are DeviceFault.
    """

    def __init__(self, plan: Plan, worker: "WorkerContext") -> None:
        self.plan = plan
        self.worker = worker

    @abstractmethod
    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        """Fills `outputs`, with the GIL released.

        Arrays are C-contiguous, as the Plan describes them, and aligned to their item size only.
        """

    def run_batch(
        self, parts: Sequence[Sequence[Array]], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        """Like `run`, with each input as parts to be joined along their first axis."""
        began = thread_time()
        inputs = [it[0] if len(it) == 1 else np.concatenate(it) for it in parts]
        joining, timings = thread_time() - began, self.run(inputs, outputs, timed)
        return timings._replace(upload=timings.upload + joining)

    @abstractmethod
    def replay(self, count: int) -> float:
        """Repeats the last run's launches back to back, without copies, and waits; in seconds.

        The caller keeps that run's arrays alive.
        """

    @abstractmethod
    def overflowed(self) -> bool:
        """Whether a value left the range of halves in the run that has just ended."""

    def rehearse(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Makes `replay` repeat a call with these arrays. It need not fill `outputs`."""
        self.run(inputs, outputs)

    def clone(self, worker: "WorkerContext") -> "Execution":
        """The same Plan, and so the same weights, on another worker."""
        return worker.bind(self.plan)


class WorkerContext(ABC):
    """One worker's queue and arena. Its memory is reserved from the device's budget."""

    @abstractmethod
    def bind(self, plan: Plan) -> Execution: ...

    def interrupt(self, raised: bool) -> None:  # noqa: B027
        """While raised, a run may return early, with its outputs unfinished. For any thread."""

    @abstractmethod
    def poison(self) -> None:
        """Fills all its memory with NaN, so that a kernel that trusts old content shows."""

    @abstractmethod
    def trim(self) -> None:
        """Gives its memory back until the next run needs it."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


class Device(ABC):
    """Safe to use from several threads."""

    info: DeviceInfo
    algorithms: Sequence[Algorithm[Any, Any, Any]]
    alignment: int  # of offsets into an arena, in bytes
    # What a byte of cold weights adds to a call. The tuner's timings see only warm caches.
    cold_byte_seconds = 0.0
    # Whether an array is copied on its way anyhow, by a copy that can turn floats into halves.
    halves_in_transit = False
    # What is modelled as this many times slower than the favourite is not worth timing.
    model_error = math.inf
    # Whether its cost model can rank refinements, which are then worth building for each shape.
    specialises = False
    # Whether an ArenaRef may start among another tensor's channels, at any multiple of 16 bytes.
    nests_tensors = False
    # Whether a 2x2 layer has a Winograd form, and so beats a 3x3 one on a doubled picture.
    fuses_upsampling = False

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.resources = Resources(self.upload, budget)

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with hardware, driver, kernel source or threads, and is equal on a twin box."""

    @abstractmethod
    def forms(self, precision: str) -> Sequence[Form]:
        """The forms in which tensors of four axes may lie between steps, best first.

        The device has a Convert between any two of these and the callers' forms.
        """

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """A read-only buffer on the device."""

    @abstractmethod
    def compile(self, launches: Sequence[Any]) -> None:
        """Does the slow part of binding these launches. Raises DeviceFault with the build log."""

    @abstractmethod
    def open_context(self) -> WorkerContext: ...
