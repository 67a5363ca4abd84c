"""Which batch sizes a Plan has. A size is planned when enough calls wait, and kept if it pays."""

import asyncio
import math
from time import monotonic

from convserve.engine.lower.lowering import lower
from convserve.errors import Error
from convserve.ir.graph import Graph
from convserve.model.stacking import stacked, stacked_pipeline
from convserve.scheduling.background import patiently
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.executor import INLINE_SECONDS
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import Tasks

SIZES = (2, 4, 8, 16)
_LONGEST_SECONDS = 0.25  # a run cannot be interrupted, so a batch holds its worker that long
_LOSING_STREAK = 6  # longer than a stall is felt, such as when a worker's arena grows
_WORTHWHILE = 0.97  # of the time that its calls take in smaller runs
_RETRY_SECONDS = 60.0


class Batcher:
    def __init__(self) -> None:
        self._tasks = Tasks()

    @property
    def planning(self) -> bool:
        """One size at a time, to leave the planners to calls that wait for them."""
        return bool(self._tasks)

    def prepare(self, shaped: ShapedLayer, supervisor: DeviceSupervisor, lone: Placement) -> float:
        """Plans the next size that waiting calls could fill. Returns how long a call may wait."""
        delay, now = shaped.options.batch_delay, monotonic()
        waiting = lone.in_flight + 1 if delay else lone.in_flight
        usable = bool(lone.batches)
        for size in SIZES:
            paused = lone.batches_paused_until.get(size, 0.0) > now
            if paused or size * lone.seconds > _LONGEST_SECONDS:
                continue
            usable = True
            if size <= waiting and not self.planning:
                lone.batches_paused_until[size] = math.inf
                self._tasks.start(self._plan(shaped, supervisor, lone, size))
            break
        return delay if usable or self.planning else 0.0

    def review(self, supervisor: DeviceSupervisor, lone: Placement, batch: Placement) -> None:
        """Drops a size that keeps measuring no faster than the smaller ones."""
        # A compiler at work slows every run, while the smaller sizes' times are from before.
        if supervisor.preparing or not batch.settled or batch not in lone.batches:
            return
        rivals = [it for it in (lone, *lone.batches) if it.calls < batch.calls and it.settled]
        best = min((_per_call(it, min(it.worked)) for it in rivals), default=math.inf)
        # A GPU's times hold the runs that overlapped, where the CPU's leave out the wait for cores.
        share = 1.0 if supervisor.name == "cpu" else batch.share
        losing = _per_call(batch, batch.worked[-1] * share) > _WORTHWHILE * best
        batch.losing_streak = batch.losing_streak + 1 if losing else 0
        if batch.losing_streak >= _LOSING_STREAK:
            lone.batches = tuple(it for it in lone.batches if it is not batch)
            lone.batches_paused_until[batch.calls] = monotonic() + _RETRY_SECONDS

    def close(self) -> None:
        self._tasks.cancel()

    async def _plan(
        self, shaped: ShapedLayer, supervisor: DeviceSupervisor, lone: Placement, size: int
    ) -> None:
        try:
            graph = await asyncio.to_thread(patiently, stacked_graph, shaped, size)
            if graph is None:
                shaped.batchable = bool(lone.batches)
                return
            batch = await supervisor.place(shaped.flow, graph, None, size)
        except Error:
            lone.batches_paused_until[size] = monotonic() + _RETRY_SECONDS
            return
        if batch.device is lone.device:
            lone.batches = tuple(sorted((*lone.batches, batch), key=lambda it: -it.calls))


def _per_call(placement: Placement, worked: float) -> float:
    """With the handing over to a worker, which a batch's calls share too."""
    return (worked + INLINE_SECONDS) / placement.calls


def stacked_graph(shaped: ShapedLayer, calls: int) -> Graph | None:
    tensors = shaped.signature.inputs
    pipeline = stacked_pipeline(shaped.pipeline, [tensor.shape for tensor in tensors], calls)
    if pipeline is None:
        return None
    inputs = tuple(tensor._replace(shape=stacked(tensor.shape, calls)) for tensor in tensors)
    return lower(pipeline, shaped.signature._replace(inputs=inputs), shaped.options.precision)
