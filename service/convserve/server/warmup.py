"""Getting a layer ready for calls that are known to come."""

import asyncio
import logging
from time import monotonic

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.version import Version
from convserve.engine.lower.signature import Signature
from convserve.errors import Error, InvalidArgument
from convserve.model.options import CallShape
from convserve.model.pipeline import Pipeline
from convserve.scheduling.dispatcher import Dispatcher
from convserve.scheduling.queue.placement import SETTLED_RUNS
from convserve.scheduling.rehearsal import rehearse
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tuning.service import Tuning
from convserve.server.interface import changes_at, declared_changes
from convserve.server.shapes import Shapes

log = logging.getLogger(__name__)

_MOST_SHAPES = 16
_LONGEST_SECONDS = 30.0  # after which a replacement takes calls, planned for the rest or not
_LONGEST_REHEARSAL = 1.0  # beside a longer run, what a first one costs besides is nothing


def signature_of(pipeline: Pipeline, shape: CallShape) -> Signature:
    return Signature.of_shapes(pipeline, shape.ordered(pipeline), shape.layout)


class Warmup:
    """It belongs to the event loop."""

    def __init__(
        self, shapes: Shapes, dispatcher: Dispatcher, tuning: Tuning, host: MemoryBudget
    ) -> None:
        self._shapes = shapes
        self._dispatcher = dispatcher
        self._tuning = tuning
        self._host = host
        self._turn = asyncio.Lock()

    async def tune_own_shapes(self, layer: Version) -> None:
        """It takes no lease, since retiring the layer cancels it."""
        dispatcher = self._dispatcher
        for shape in layer.options.tune_shapes:
            try:
                async with self._turn:  # one at a time, to leave the planners to callers
                    shaped = await self._shapes.obtain(layer, signature_of(layer.pipeline, shape))
                    if layer.options.policy in ("fastest", "cpu"):
                        await dispatcher.place(shaped, dispatcher.cpu)
                for supervisor in await dispatcher.allowed(layer.options.policy, "auto"):
                    await self._tuning.tune(shaped, supervisor, "fast")
            except Error as error:
                log.warning("tuning_failed", extra={"layer": layer.name, "cause": error.message})
        log.info("layer_prepared", extra={"layer": layer.name})

    async def take_over(self, old: Version, new: Version) -> None:
        """Plans `new` for the shapes at which `old` last ran, and notes what has changed."""
        changes = await asyncio.to_thread(declared_changes, old.pipeline, new.pipeline)
        alike = _ports(old.pipeline) == _ports(new.pipeline)
        in_use = [it for it in self._shapes.entries(old) if alike and _has_run(it)][:_MOST_SHAPES]
        ends = monotonic() + _LONGEST_SECONDS
        while in_use and monotonic() < ends:
            before = in_use.pop(0)
            try:
                after = await self._shapes.obtain(new, before.signature, before.algorithm)
                changes = changes or changes_at(before, after)
                await self._plan_like(before, after)
            except Error as error:
                if isinstance(error, InvalidArgument) and not changes and not before.algorithm:
                    changes = [f"it refuses a call that the last version took: {error}"]
        new.changes = tuple(changes)
        if changes:
            log.warning("layer_interface_changed", extra={"layer": new.name, "changes": changes})

    async def _plan_like(self, before: ShapedLayer, after: ShapedLayer) -> None:
        supervisors = list(before.placements)
        if after.options.policy != before.options.policy:
            supervisors = await self._dispatcher.allowed(after.options.policy, "auto")
        after.leases += 1
        try:
            for supervisor in supervisors:
                placement = await self._dispatcher.place(after, supervisor)
                if placement.seconds < _LONGEST_REHEARSAL:
                    await rehearse(after, supervisor, [placement], SETTLED_RUNS, self._host)
        finally:
            after.leases -= 1


def _has_run(shaped: ShapedLayer) -> bool:
    return any(placement.runs for placement in shaped.placements.values())


def _ports(pipeline: Pipeline) -> object:
    """What a Signature takes for granted of its pipeline."""
    frames = {name: stage.format for name, stage in pipeline.image_stages.items()}
    inputs = [(it.name, pipeline.types[it.name], frames.get(it.name)) for it in pipeline.inputs]
    return inputs, [pipeline.types[source] for source in pipeline.outputs.values()]
