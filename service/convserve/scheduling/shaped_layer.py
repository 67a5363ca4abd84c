"""One layer at one signature, on every device that it has been planned for."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from convserve.engine.lower.signature import Signature
from convserve.ir.graph import Graph
from convserve.ir.tensors import Tensor
from convserve.model.options import LayerOptions
from convserve.model.pipeline import Pipeline
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.placement import Placement


@dataclass(eq=False, slots=True)
class ShapedLayer:
    """Nothing that it holds points back at it, so dropping it frees its Plans at once."""

    flow: Hashable
    pipeline: Pipeline
    options: LayerOptions
    signature: Signature
    algorithm: str | None
    graph: Graph
    outputs: dict[str, Tensor] = field(init=False)
    nbytes: int = field(init=False)  # of one call's inputs and outputs
    users: int = 0  # calls and searches that hold it
    placements: dict[DeviceSupervisor, Placement] = field(default_factory=dict)
    planning: dict[DeviceSupervisor, asyncio.Task[None]] = field(default_factory=dict)
    avoid_until: dict[DeviceSupervisor, float] = field(
        default_factory=dict
    )  # where planning failed
    batchable: bool = True  # until shown otherwise

    def __post_init__(self) -> None:
        graph = self.graph
        self.outputs = dict(zip(self.pipeline.outputs, graph.outputs, strict=True))
        self.nbytes = sum(tensor.nbytes for tensor in (*graph.inputs, *graph.outputs))
        self.batchable = self.algorithm is None and not self.signature.call_weights
