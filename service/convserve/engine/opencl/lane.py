"""A worker's queues and arena, and the Executions bound to them."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyopencl as cl

from convserve.engine.device import Execution, Lane, Timings
from convserve.engine.opencl._replay import Replay
from convserve.engine.opencl.arena import Arena
from convserve.engine.opencl.binding import Binding, check_indices, port_regions
from convserve.engine.opencl.faults import driver_errors
from convserve.engine.plan import Plan
from convserve.errors import FailedPrecondition
from convserve.model.checks import Array

if TYPE_CHECKING:
    from convserve.engine.opencl.device import OpenClDevice


class OpenClLane(Lane):
    """It has its own queue, so its copies overlap other lanes' kernels."""

    def __init__(self, device: "OpenClDevice") -> None:
        self.device = device
        self.queue = cl.CommandQueue(device.context)
        # A queue that profiles launches more slowly, even when no event is asked for.
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.timed_queue = cl.CommandQueue(device.context, properties=profiling)
        self.contents: object = None  # whose inputs the arena holds
        self._arena: Arena | None = None
        self._bindings: weakref.WeakKeyDictionary[Execution, Binding] = weakref.WeakKeyDictionary()

    def bind(self, plan: Plan) -> "OpenClExecution":
        check_indices(plan)
        execution = OpenClExecution(plan, self)
        with driver_errors(self.device.info.name):
            self.replay_of(execution)
        return execution

    def replay_of(self, execution: Execution) -> Replay:
        binding = self._bindings.get(execution)
        if binding is None:
            binding = Binding(self.device, execution.plan, self._arena_for(execution.plan))
            self._bindings[execution] = binding
        return binding.replay

    def _arena_for(self, plan: Plan) -> Arena:
        ports = port_regions(plan, self.device.alignment)
        size = ports[-1].offset + ports[-1].nbytes
        pinned = 0 if self.device.traits.shares_host_memory else size - ports[0].offset
        if self._arena is not None:
            if size <= self._arena.size and pinned <= self._arena.pinned_size:
                return self._arena
            size, pinned = max(size, self._arena.size), max(pinned, self._arena.pinned_size)
            self.trim()  # first, so that the two are never held together
        self._arena = Arena(self.device, self.queue, size, pinned)
        return self._arena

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
        arena = self._arena
        return 0 if arena is None else arena.size + arena.pinned_size


class OpenClExecution(Execution):
    lane: OpenClLane

    def __init__(self, plan: Plan, lane: OpenClLane) -> None:
        super().__init__(plan, lane)
        # Weak, or an idle Execution would pin a request's memory, or a client's shared region.
        self._last: list[weakref.ref[Array]] = []

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        lane = self.lane
        queue = lane.timed_queue if timed else lane.queue
        with driver_errors(lane.device.info.name):
            replay = lane.replay_of(self)
            lane.contents = self._last = [weakref.ref(it) for it in (*inputs, *outputs)]
            return Timings(*replay.run(queue.int_ptr, inputs, outputs, timed))

    def replay(self, count: int) -> float:
        lane, split = self.lane, len(self.plan.inputs)
        arrays = [array for ref in self._last if (array := ref()) is not None]
        if len(arrays) < split + len(self.plan.outputs):
            raise FailedPrecondition("replay needs an earlier run whose arrays are still alive.")
        with driver_errors(lane.device.info.name):
            replay = lane.replay_of(self)
            refill, lane.contents = lane.contents is not self._last, self._last
            return replay.repeat(lane.queue.int_ptr, arrays[:split], arrays[split:], count, refill)
