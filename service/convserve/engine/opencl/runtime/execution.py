"""A worker's queues and arena, and the Executions bound to them."""

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from convserve.checks import Array
from convserve.engine.backend.device import Execution, Timings, WorkerContext
from convserve.engine.backend.plan import Plan
from convserve.engine.opencl._replay import Interrupt, Overrun, Replay, Timer
from convserve.engine.opencl.runtime.api import Handle
from convserve.engine.opencl.runtime.arena import Arena
from convserve.engine.opencl.runtime.binding import Binding, check_indices
from convserve.engine.opencl.runtime.driver import DriverDevice
from convserve.engine.opencl.runtime.faults import driver_errors
from convserve.engine.opencl.runtime.layout import Layout, layout_of
from convserve.engine.opencl.runtime.overflow import OverflowFlag
from convserve.engine.opencl.runtime.slices import SLICE_SECONDS
from convserve.errors import FailedPrecondition

T = TypeVar("T")


class _Call(NamedTuple):
    start: int  # where in the arena its arrays lie
    arrays: list[weakref.ref[Array]]

    def same_as(self, other: "_Call | None") -> bool:
        if other is None or (other.start, len(other.arrays)) != (self.start, len(self.arrays)):
            return False
        return all(map(operator.is_, self.arrays, other.arrays))


class OpenClContext(WorkerContext):
    """It has its own queue, so its copies overlap other workers' kernels."""

    def __init__(self, device: DriverDevice) -> None:
        self.device = device
        self.queue = device.api.queue()
        self.flag = Interrupt()
        self.contents: _Call | None = None  # whose inputs the arena holds
        self._arena: Arena | None = None
        self._bindings: weakref.WeakKeyDictionary[Execution, Binding] = weakref.WeakKeyDictionary()

    @cached_property
    def timed_queue(self) -> tuple[Handle, Timer]:
        return self.device.api.timed_queue(self.queue)

    @cached_property
    def overflow(self) -> OverflowFlag:
        return OverflowFlag(self.device.api, self.queue)

    def attempt(self, execution: Execution, work: Callable[[Replay], T]) -> T:
        """Work that may have been killed is done again in shorter slices. Twice is a fault."""
        with driver_errors(self.device.info.name):
            try:
                return work(self.replay_of(execution))
            except Overrun:
                self.device.slice_seconds = max(self.device.slice_seconds / 4, SLICE_SECONDS / 16)
                self._bindings.clear()
                return work(self.replay_of(execution))

    def bind(self, plan: Plan) -> "OpenClExecution":
        check_indices(plan)
        execution = OpenClExecution(plan, self)
        with driver_errors(self.device.info.name):
            self.replay_of(execution)
        return execution

    def replay_of(self, execution: Execution) -> Replay:
        binding = self._bindings.get(execution)
        if binding is None:
            layout = layout_of(execution.plan, self.device.traits, self.device.alignment)
            binding = Binding(
                self.device, execution.plan, layout, self._arena_for(layout), self.overflow
            )
            self._bindings[execution] = binding
        return binding.replay

    def _arena_for(self, layout: Layout) -> Arena:
        sizes, pinned = layout.sizes, layout.pinned_size
        if self._arena is not None:
            sizes = list(map(max, zip_longest(sizes, self._arena.sizes, fillvalue=0)))
            pinned = max(pinned, self._arena.pinned_size)
            if (sizes, pinned) == (self._arena.sizes, self._arena.pinned_size):
                return self._arena
            self.trim()  # first, so that the two are never held together
        self._arena = Arena(self.device, self.queue, sizes, pinned)
        return self._arena

    def interrupt(self, raised: bool) -> None:
        self.flag.set(raised)

    def poison(self) -> None:
        self.contents = None
        if self._arena is not None:
            with driver_errors(self.device.info.name):
                self._arena.poison()

    def trim(self) -> None:
        self._bindings.clear()
        self._arena = self.contents = None

    @property
    def nbytes(self) -> int:
        return 0 if self._arena is None else self._arena.nbytes


class OpenClExecution(Execution):
    worker: OpenClContext

    def __init__(self, plan: Plan, worker: OpenClContext) -> None:
        super().__init__(plan, worker)
        # Weak, or an idle Execution would pin a request's memory, or a client's shared region.
        self._last = _Call(0, [])

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        self.rehearse(inputs, outputs)
        return self._run([[it] for it in inputs], outputs, timed, self._last)

    def run_batch(
        self, parts: Sequence[Sequence[Array]], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        if self.worker.device.traits.shares_host_memory:
            return super().run_batch(parts, outputs, timed)
        return self._run(parts, outputs, timed, None)

    def _run(
        self,
        parts: Sequence[Sequence[Array]],
        outputs: Sequence[Array],
        timed: bool,
        call: _Call | None,
    ) -> Timings:
        worker = self.worker

        def run(replay: Replay) -> Timings:
            queue, timer = worker.timed_queue if timed else (worker.queue, Timer.NONE)
            worker.contents = call
            return Timings(*replay.run(queue.int_ptr, parts, outputs, timer, worker.flag))

        return worker.attempt(self, run)

    def overflowed(self) -> bool:
        if raised := self.worker.overflow.raised:
            with driver_errors(self.worker.device.info.name):
                self.worker.overflow.lower()
        return raised

    def rehearse(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._last = _Call(self.plan.arena_bytes, [weakref.ref(it) for it in (*inputs, *outputs)])

    def replay(self, count: int) -> float:
        worker, split = self.worker, len(self.plan.inputs)
        arrays = [array for ref in self._last.arrays if (array := ref()) is not None]
        if len(arrays) < split + len(self.plan.outputs):
            raise FailedPrecondition("replay needs an earlier run whose arrays are still alive.")

        def repeat(replay: Replay) -> float:
            refill, worker.contents = not self._last.same_as(worker.contents), self._last
            return replay.repeat(
                worker.queue.int_ptr, [[it] for it in arrays[:split]], arrays[split:], count, refill
            )

        return worker.attempt(self, repeat)
