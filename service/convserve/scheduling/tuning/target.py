"""A Plan that tuning may replace."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convserve.errors import FailedPrecondition
from convserve.ir.graph import Graph
from convserve.scheduling.batching.batcher import stacked_graph
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer


class Target(NamedTuple):
    shaped: ShapedLayer
    supervisor: DeviceSupervisor
    calls: int = 1  # in one run, so more for a batch size

    @property
    def in_service(self) -> Placement | None:
        lone = self.shaped.placements.get(self.supervisor)
        sizes = (lone, *lone.batches) if lone else ()
        return next((it for it in sizes if it.calls == self.calls), None)

    async def graph(self) -> Graph:
        if self.calls == 1:
            return self.shaped.graph
        if graph := await asyncio.to_thread(stacked_graph, self.shaped, self.calls):
            return graph
        raise FailedPrecondition(f"the layer does not run in batches of {self.calls}.")

    def install(self, placement: Placement) -> None:
        """Calls in flight end on the Plan that they began with."""
        lone = self.shaped.placements.get(self.supervisor)
        if lone and lone.device is not placement.device:
            return
        if self.calls > 1:
            if lone:
                sizes = lone.batches
                lone.batches = tuple(placement if it.calls == self.calls else it for it in sizes)
            return
        if lone:
            placement.batches, paused = lone.batches, lone.batches_paused_until
            placement.batches_paused_until = {it.calls: paused[it.calls] for it in lone.batches}
        self.shaped.placements[self.supervisor] = placement


def targets(shapes: Iterable[ShapedLayer]) -> Iterator[tuple[Target, Placement]]:
    """Every Plan in service, but those of a pinned algorithm."""
    for shaped in shapes:
        for supervisor, lone in shaped.placements.items() if shaped.algorithm is None else ():
            for placement in (lone, *lone.batches):
                yield Target(shaped, supervisor, placement.calls), placement
