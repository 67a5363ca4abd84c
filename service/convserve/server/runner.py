"""The one way in for every transport: a call leases a handle, is admitted, and runs."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import monotonic
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.catalog import Catalog
from convserve.catalog.version import Version
from convserve.checks import Array
from convserve.engine.backend.plan import Kernel
from convserve.engine.detect.results import most_bytes
from convserve.engine.run.call import Call, in_input_order
from convserve.engine.run.frames import stage_frame
from convserve.engine.run.handle import Lease
from convserve.engine.run.jpeg import Jpeg
from convserve.engine.run.outputs import copy_results, tensors_of
from convserve.engine.run.resolver import Repeat
from convserve.errors import Error, ResourceExhausted
from convserve.ir.tensors import Tensor
from convserve.model.detections import Legend
from convserve.ops.frame_mapping import Mappings
from convserve.scheduling.dispatcher import Choice, Dispatcher
from convserve.scheduling.queue.job import Outcome, Terms
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import in_thread_to_the_end
from convserve.server.admission import Admission
from convserve.server.observe.calls import CallObserver, Trace
from convserve.server.shapes import Shapes
from convserve.wire.responses import Phases

Inputs = ArrayLike | Mapping[str, ArrayLike]
Allocate = Callable[[Mapping[str, Tensor]], Sequence[Array]]

_BY_INPUT = ("crops", "frame_widths", "frame_heights")


class Target(NamedTuple):
    """What a call is to run, and how its arrays are to be read."""

    name: str
    version: str = ""
    device: str = "auto"
    algorithm: str | None = None
    # As `make_call` takes them. In those that go by input, "" names the first.
    options: Mapping[str, Any] = MappingProxyType({})


class Result(NamedTuple):
    outputs: dict[str, Array]
    version: str
    device: str
    algorithms: tuple[str, ...]
    batch_size: int
    phases: Phases  # the device's are those of the whole batch
    kernels: tuple[Kernel, ...]
    kernel_seconds: Sequence[float]
    mappings: Mappings
    legend: Legend | None  # a detector's
    keeps_type: bool  # as the pipeline says


def _fresh(tensor: Tensor) -> Array:
    return np.empty(tensor.stored_shape, tensor.form.dtype)


def _fresh_outputs(tensors: Mapping[str, Tensor]) -> list[Array]:
    return list(map(_fresh, tensors.values()))


class Runner:
    """It belongs to the event loop."""

    def __init__(
        self,
        catalog: Catalog,
        shapes: Shapes,
        dispatcher: Dispatcher,
        admission: Admission,
        host: MemoryBudget,
        observer: CallObserver,
    ) -> None:
        self._catalog = catalog
        self._shapes = shapes
        self._dispatcher = dispatcher
        self._admission = admission
        self._host = host
        self._observer = observer

    def recall(self, description: Hashable) -> Any:
        """The note that came with an earlier call of this description, or None."""
        return self._shapes.recall(description)

    async def run(
        self,
        target: Target,
        inputs: Inputs,
        terms: Terms,
        repeat: Repeat | None = None,
        allocate: Allocate = _fresh_outputs,
    ) -> Result:
        """`allocate` gives the outputs, in order, once the call has passed every check.

        Cancelling drops a queued call, and waits for a running one to let go of its arrays.
        """
        trace = Trace(terms)
        try:
            with await self._resolve(target, inputs, trace, repeat) as lease:
                try:
                    return await self._submit(lease, target.device, allocate, trace)
                except ResourceExhausted:
                    if not lease.handle.drop_outgrown_plans():
                        raise
                return await self._submit(lease, target.device, allocate, trace)
        except asyncio.CancelledError:
            self._observer.abandoned(trace)
            raise
        except Error as error:
            self._observer.failed(trace, error)
            # Frames that awaited it hold it too, and that cycle would keep the tensors alive.
            raise error.with_traceback(None) from None

    async def _resolve(
        self, target: Target, inputs: Inputs, trace: Trace, repeat: Repeat | None
    ) -> Lease[ShapedLayer]:
        """Checks the call. The lease holds the layer's version too."""
        name, version, _, algorithm, options = target
        layer = trace.layer = await self._catalog.find(name, version)
        layer.acquire()
        try:
            if not options.keys().isdisjoint(_BY_INPUT):
                options = _with_input_names(options, layer)
            if layer.takes_jpegs:
                inputs = await self._decode_jpegs(layer, inputs, options)
            found = self._shapes.resolve(layer, layer.pipeline, inputs, options, algorithm, repeat)
            trace.decoded = monotonic()
            if isinstance(found, Call):
                trace.signature = found.signature
                found = await self._lease_new_shape(layer, found, algorithm)
        except BaseException:
            layer.release()
            raise
        found.on_release = layer.release
        return found

    async def _submit(
        self, lease: Lease[ShapedLayer], device: str, allocate: Allocate, trace: Trace
    ) -> Result:
        shaped, call, layer = lease.handle, lease.call, trace.layer
        assert layer is not None
        trace.signature, legend = shaped.signature, None
        self._admission.enter(layer.name, shaped.nbytes)
        try:
            choice = await self._dispatcher.choose(shaped, device)
            trace.planned = monotonic()
            if lease.ends_on_host:
                outcome, named, legend = await self._with_host_stage(lease, choice, allocate, trace)
            else:
                outputs = list(allocate(shaped.outputs))
                outcome = await self._dispatcher.run(shaped, choice, call, outputs, trace.terms)
                named = dict(zip(shaped.outputs, outputs, strict=True))
        finally:
            self._admission.leave(layer.name, shaped.nbytes)
        placement = outcome.placement
        return Result(
            named,
            layer.digest,
            placement.device.info.name,
            placement.plan.algorithms,
            placement.calls,
            self._observer.ran(trace, layer, outcome),
            placement.plan.kernels,
            outcome.run.timings.kernels,
            call.mappings,
            legend,
            layer.pipeline.keeps_type,
        )

    async def _with_host_stage(
        self, lease: Lease[ShapedLayer], choice: Choice, allocate: Allocate, trace: Trace
    ) -> tuple[Outcome, dict[str, Array], Legend | None]:
        """The Plan writes to the server's own arrays, and the results are made from those."""
        shaped, call = lease.handle, lease.call
        with self._host.holding(
            most_bytes(shaped.pipeline, shaped.outputs) if call.selection else 0
        ):
            outputs, terms = (
                list(map(_fresh, shaped.graph.outputs)),
                trace.terms._replace(shared=False),
            )
            outcome = await self._dispatcher.run(shaped, choice, call, outputs, terms)
            began = monotonic()
            found, legend = await in_thread_to_the_end(lease.finish, outputs)
            named = copy_results(found, allocate(tensors_of(found)))
        trace.host_seconds = monotonic() - began
        return outcome, named, legend

    async def _decode_jpegs(
        self, layer: Version, inputs: Inputs, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        pipeline = layer.pipeline
        names = (item.name for item in pipeline.inputs)
        named = dict(zip(names, in_input_order(pipeline, inputs), strict=True))
        for name, stage in pipeline.image_stages.items():
            if stage.format == "jpeg":
                jpeg = Jpeg(named[name])
                framing = ((options.get(it) or {}).get(name) for it in _BY_INPUT)
                self._admission.enter(layer.name, jpeg.most_bytes)
                try:
                    named[name] = await in_thread_to_the_end(stage_frame, stage, jpeg, *framing)
                finally:
                    self._admission.leave(layer.name, jpeg.most_bytes)
        return named

    async def _lease_new_shape(
        self, layer: Version, call: Call, algorithm: str | None
    ) -> Lease[ShapedLayer]:
        nbytes = sum(array.nbytes for array in call.arrays)
        self._admission.enter(layer.name, nbytes)
        try:
            return Lease(await self._shapes.obtain(layer, call.signature, algorithm), call)
        finally:
            self._admission.leave(layer.name, nbytes)


def _with_input_names(options: Mapping[str, Any], layer: Version) -> Mapping[str, Any]:
    first, named = layer.pipeline.inputs[0].name, dict(options)
    for option in filter(options.get, _BY_INPUT):
        named[option] = {name or first: value for name, value in options[option].items()}
    return named
