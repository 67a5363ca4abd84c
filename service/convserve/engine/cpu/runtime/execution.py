"""A worker's arena, and Plans bound to it as native programs."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.device import Execution, Timings, WorkerContext
from convserve.engine.backend.plan import ArenaRef, InputRef, OutputRef, Plan, Step
from convserve.engine.backend.resource import Budget, Resource
from convserve.engine.cpu import _native
from convserve.engine.cpu.runtime.launch import PACKED, READ, WRITE, Buffer, Launch
from convserve.errors import ResourceExhausted

_addresses = weakref.WeakKeyDictionary[Resource, list[int]]()  # NumPy is slow to tell them


def allocate(nbytes: int) -> Array:
    try:
        return _native.allocate(nbytes)
    except MemoryError:
        raise ResourceExhausted(f"the system refused {nbytes} bytes of memory.") from None


class CpuContext(WorkerContext):
    def __init__(self, pool: _native.ThreadPool, budget: Budget) -> None:
        self.pool = pool
        self.flag = _native.Interrupt()
        self._budget = budget
        self._arena = allocate(0)

    def bind(self, plan: Plan) -> "CpuExecution":
        self.arena(plan.arena_bytes)
        return CpuExecution(plan, self)

    def arena(self, nbytes: int) -> Array:
        """Grown to at least this size. Its content does not survive growth."""
        if self._arena.size < nbytes:
            self.trim()
            self._budget.reserve(nbytes)
            try:
                self._arena = allocate(nbytes)
            except ResourceExhausted:
                self._budget.release(nbytes)
                raise
            weakref.finalize(self._arena, self._budget.release, nbytes)
        return self._arena

    def interrupt(self, raised: bool) -> None:
        self.flag.set(raised)

    def poison(self) -> None:
        self._arena.fill(0xFF)  # a NaN as float32 and as float16

    def trim(self) -> None:
        self._arena = allocate(0)

    @property
    def nbytes(self) -> int:
        return self._arena.size


class CpuExecution(Execution):
    """Pointers into the arena are set at each run, so its growth needs no new program."""

    worker: CpuContext

    def __init__(self, plan: Plan, worker: CpuContext) -> None:
        super().__init__(plan, worker)
        sizes = [plan.arena_bytes, *(it.nbytes for it in (*plan.inputs, *plan.outputs))]
        self._program = _native.Program(sizes, len(plan.inputs))
        for step in plan.steps:
            for launch in step.launches:
                self._add(step, launch)

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        arrays = (self.worker.arena(self.plan.arena_bytes), *inputs, *outputs)
        seconds, kernels = self._program.run(self.worker.pool, self.worker.flag, arrays, timed)
        return Timings(0.0, seconds, 0.0, kernels)

    def overflowed(self) -> bool:
        return self._program.overflowed

    def replay(self, count: int) -> float:
        return self._program.replay(
            self.worker.pool, self.worker.arena(self.plan.arena_bytes), count
        )

    def _add(self, step: Step, launch: Launch) -> None:
        words: list[Any] = list(launch.words)
        for at in launch.pointers:
            words[at] = self._pointer(step, words[at])
        scratch = step.workspace[-1].offset if launch.scratch else 0
        self._program.add(launch.kernel, words, launch.tasks, scratch, launch.scratch)

    def _pointer(self, step: Step, buffer: Buffer) -> int | tuple[int, int]:
        kind, position = buffer
        if kind == PACKED:
            assert step.resource is not None
            return _address(step.resource, position)
        ref = (
            step.writes
            if kind == WRITE
            else (step.reads if kind == READ else step.workspace)[position]
        )
        if isinstance(ref, ArenaRef):
            return 0, ref.offset
        if isinstance(ref, InputRef):
            return 1 + ref.position, 0
        if isinstance(ref, OutputRef):
            return 1 + len(self.plan.inputs) + ref.position, 0
        return _address(ref.resource, 0)


def _address(resource: Resource, position: int) -> int:
    """Fixed for as long as the Plan holds the Resource."""
    found = _addresses.get(resource)
    if found is None:
        found = _addresses[resource] = [np.asarray(it).ctypes.data for it in resource.buffers]
    return found[position]
