"""The shapes at which each layer is ready to run."""

import asyncio
import math
from weakref import WeakKeyDictionary, WeakValueDictionary

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.version import Version
from convserve.engine.lower.lowerer import Lowerer
from convserve.engine.lower.signature import Signature
from convserve.engine.run.resolver import Resolver
from convserve.errors import invalid
from convserve.scheduling.background import patiently
from convserve.scheduling.footprint import charge, graph_object_bytes, plan_object_bytes
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import outlast
from convserve.server.limits import Limits
from convserve.shielding import shield

_LONGEST_ALGORITHM = 64
_MOST_UNPLANNED = 16  # of each layer: shapes whose callers left before there was a Plan
_SHARE = 1 / 8  # of the budget, for graphs and Plans as objects


class Shapes(Resolver[ShapedLayer]):
    def __init__(self, host: MemoryBudget, limits: Limits, most: int | None) -> None:
        super().__init__(int(_SHARE * host.total), most or math.inf)
        self._host = host
        self._limits = limits
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        self._lowerers = WeakKeyDictionary[Version, Lowerer]()

    async def obtain(
        self, layer: Version, signature: Signature, algorithm: str | None = None
    ) -> ShapedLayer:
        """Lowers the layer for a new signature. Each layer takes one thread at a time for that."""
        if algorithm is not None and len(algorithm) > _LONGEST_ALGORITHM:
            raise invalid("algorithm", algorithm, "the name of an algorithm")
        async with self._turns.setdefault(layer.name, asyncio.Lock()):
            if shaped := self.get(layer, signature, algorithm):
                return shaped
            lowering = asyncio.create_task(self._lower(layer, signature, algorithm))
            try:
                return await shield(lowering)
            except asyncio.CancelledError:
                await outlast(lowering)  # its result is kept, so the caller's next try gets further
                raise
            finally:
                del lowering  # or its failure's traceback would close a cycle

    async def _lower(
        self, layer: Version, signature: Signature, algorithm: str | None
    ) -> ShapedLayer:
        lowerer = self._lowerers.setdefault(layer, Lowerer(layer.pipeline, layer.options.precision))
        graph = await asyncio.to_thread(patiently, lowerer, signature)
        self._limits.check_graph(graph)
        own = graph_object_bytes(len(graph.tasks))
        shaped = ShapedLayer(
            owner=layer,
            pipeline=layer.pipeline,
            signature=signature,
            algorithm=algorithm,
            graph=graph,
            size=own + plan_object_bytes(len(graph.tasks)),
            flow=layer.name,
            options=layer.options,
        )
        charge(self._host, shaped, own)
        unwanted = [it for it in self.entries(layer) if not (it.placements or it.leases)]
        if len(unwanted) >= _MOST_UNPLANNED:
            self.evict(lambda it: it is unwanted[-1])
        return shaped if layer.retired else self.add(shaped)
