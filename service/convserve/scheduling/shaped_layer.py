"""One layer at one signature, on every device that it has been planned for."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from convserve.engine.run.handle import Handle
from convserve.model.options import LayerOptions
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.placement import Placement


@dataclass(eq=False, slots=True)
class Planning:
    """A Plan being made for one device."""

    task: asyncio.Task[None]
    waiters: int = 0
    ahead: bool = False  # it is wanted for later calls, so it goes on when nobody waits


@dataclass(eq=False, kw_only=True)
class ShapedLayer(Handle):
    """The server's kind of handle."""

    flow: Hashable  # flows share devices and planners equally
    options: LayerOptions
    placements: dict[DeviceSupervisor, Placement] = field(default_factory=dict)
    planning: dict[DeviceSupervisor, Planning] = field(default_factory=dict)
    # Devices on which planning has failed.
    avoid_until: dict[DeviceSupervisor, float] = field(default_factory=dict)
    abandoned: bool = False  # a caller has given up while it was being planned
    batchable: bool = True  # until shown otherwise

    def __post_init__(self) -> None:
        super().__post_init__()
        alone = self.signature.call_weights or self.signature.crops > 1
        self.batchable = self.algorithm is None and not alone

    def drop_outgrown_plans(self) -> bool:
        """Those that can never run again, so that leaner ones are made. Whether there were any."""
        placements = self.placements.items()
        outgrown = [it for it, placed in placements if it.has_outgrown(self.graph, placed.plan)]
        for supervisor in outgrown:
            del self.placements[supervisor]
        return bool(outgrown)
