"""A worker's queues and arena, and the Executions bound to them."""

import operator
import weakref
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import pyopencl as cl

from convserve.engine.device import Execution, Lane, Timings
from convserve.engine.opencl._replay import Replay
from convserve.engine.opencl.arena import Arena
from convserve.engine.opencl.binding import Binding, check_indices
from convserve.engine.opencl.faults import driver_errors
from convserve.engine.opencl.layout import Layout, layout_of
from convserve.engine.plan import Plan
from convserve.errors import FailedPrecondition
from convserve.model.checks import Array

if TYPE_CHECKING:
    from convserve.engine.opencl.device import OpenClDevice


class _Call(NamedTuple):
    start: int  # where in the arena its arrays lie
    arrays: list[weakref.ref[Array]]

    def same_as(self, other: "_Call | None") -> bool:
        if other is None or (other.start, len(other.arrays)) != (self.start, len(self.arrays)):
            return False
        return all(map(operator.is_, self.arrays, other.arrays))


class OpenClLane(Lane):
    """It has its own queue, so its copies overlap other lanes' kernels."""

    def __init__(self, device: "OpenClDevice") -> None:
        self.device = device
        self.queue = cl.CommandQueue(device.context)
        # A queue that profiles launches more slowly, even when no event is asked for.
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.timed_queue = cl.CommandQueue(device.context, properties=profiling)
        self.contents: _Call | None = None  # whose inputs the arena holds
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
            layout = layout_of(execution.plan, self.device.traits, self.device.alignment)
            binding = Binding(self.device, execution.plan, layout, self._arena_for(layout))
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
    lane: OpenClLane

    def __init__(self, plan: Plan, lane: OpenClLane) -> None:
        super().__init__(plan, lane)
        # Weak, or an idle Execution would pin a request's memory, or a client's shared region.
        self._last = _Call(0, [])

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        lane = self.lane
        queue = lane.timed_queue if timed else lane.queue
        with driver_errors(lane.device.info.name):
            replay = lane.replay_of(self)
            self.rehearse(inputs, outputs)
            lane.contents = self._last
            return Timings(*replay.run(queue.int_ptr, inputs, outputs, timed))

    def rehearse(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._last = _Call(self.plan.arena_bytes, [weakref.ref(it) for it in (*inputs, *outputs)])

    def replay(self, count: int) -> float:
        lane, split = self.lane, len(self.plan.inputs)
        arrays = [array for ref in self._last.arrays if (array := ref()) is not None]
        if len(arrays) < split + len(self.plan.outputs):
            raise FailedPrecondition("replay needs an earlier run whose arrays are still alive.")
        with driver_errors(lane.device.info.name):
            replay = lane.replay_of(self)
            refill, lane.contents = not self._last.same_as(lane.contents), self._last
            return replay.repeat(lane.queue.int_ptr, arrays[:split], arrays[split:], count, refill)
