"""A worker's arena, and Plans bound to it as native programs."""

import weakref
from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.device import Execution, Timings, WorkerContext
from convserve.engine.backend.plan import ArenaRef, InputRef, OutputRef, Plan, Ref, Step
from convserve.engine.backend.resource import Budget, Resource
from convserve.engine.cpu import _native
from convserve.engine.cpu.runtime.launch import Argument, Buffer, Launch
from convserve.errors import ResourceExhausted


def allocate(nbytes: int) -> Array:
    try:
        return _native.allocate(nbytes)
    except MemoryError:
        raise ResourceExhausted(f"the system refused {nbytes} bytes of memory.") from None


class CpuContext(WorkerContext):
    def __init__(self, isa: str, pool: _native.Pool, budget: Budget) -> None:
        self.isa = isa
        self.pool = pool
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
        self._program = _native.Program(worker.isa, sizes, len(plan.inputs))
        for step in plan.steps:
            for launch in step.launches:
                self._add(step, launch)

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        arrays = (self.worker.arena(self.plan.arena_bytes), *inputs, *outputs)
        seconds, kernels = self._program.run(self.worker.pool, arrays, timed)
        return Timings(0.0, seconds, 0.0, kernels)

    def replay(self, count: int) -> float:
        return self._program.replay(
            self.worker.pool, self.worker.arena(self.plan.arena_bytes), count
        )

    def _add(self, step: Step, launch: Launch) -> None:
        words = [self._word(step, argument) for argument in launch.arguments]
        scratch = step.workspace[-1].offset if launch.scratch else 0
        self._program.add(launch.kernel, words, launch.tasks, scratch, launch.scratch_stride)

    def _word(self, step: Step, argument: Argument) -> int | float | tuple[int, int]:
        if isinstance(argument, float):
            return argument
        if not isinstance(argument, Buffer):
            return int(argument or 0)
        if argument.kind == "packed":
            assert step.resource is not None
            return _address(step.resource, argument)
        refs: dict[str, Sequence[Ref]] = {
            "read": step.reads,
            "write": (step.writes,),
            "shared": step.workspace,
        }
        ref = refs[argument.kind][argument.position]
        if isinstance(ref, ArenaRef):
            return 0, ref.offset + argument.offset
        if isinstance(ref, InputRef):
            return 1 + ref.position, argument.offset
        if isinstance(ref, OutputRef):
            return 1 + len(self.plan.inputs) + ref.position, argument.offset
        return _address(ref.resource, Buffer("packed", 0, argument.offset))


def _address(resource: Resource, buffer: Buffer) -> int:
    """Fixed for as long as the Plan holds the Resource."""
    return np.asarray(resource.buffers[buffer.position]).ctypes.data + buffer.offset
