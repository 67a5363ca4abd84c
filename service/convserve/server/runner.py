"""The one way in for every transport: `resolve` leases a handle, and `submit` runs it."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import monotonic
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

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
from convserve.scheduling.dispatcher import Dispatcher
from convserve.scheduling.queue.job import Terms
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
    legend: Legend | None = None  # a detector's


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
        observer: CallObserver,
    ) -> None:
        self._catalog = catalog
        self._shapes = shapes
        self._dispatcher = dispatcher
        self._admission = admission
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
            with await self.resolve(target, inputs, trace, repeat) as lease:
                submit = self._detect if lease.call.selection else self.submit
                try:
                    return await submit(lease, target.device, allocate, trace)
                except ResourceExhausted:
                    if not lease.handle.drop_outgrown_plans():
                        raise
                return await submit(lease, target.device, allocate, trace)
        except asyncio.CancelledError:
            self._observer.abandoned(trace)
            raise
        except Error as error:
            self._observer.failed(trace, error)
            # Frames that awaited it hold it too, and that cycle would keep the tensors alive.
            raise error.with_traceback(None) from None

    async def resolve(
        self, target: Target, inputs: Inputs, trace: Trace, repeat: Repeat | None = None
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

    async def submit(
        self, lease: Lease[ShapedLayer], device: str, allocate: Allocate, trace: Trace
    ) -> Result:
        shaped, layer = lease.handle, trace.layer
        assert layer is not None
        trace.signature = shaped.signature
        self._admission.enter(layer.name, shaped.nbytes)
        try:
            choice = await self._dispatcher.choose(shaped, device)
            trace.planned = monotonic()
            if finish := shaped.graph.finish:  # only the host stage knows the outputs' lengths
                trace.terms = trace.terms._replace(shared=False)
                outputs = [*_fresh_outputs(shaped.outputs), *map(_fresh, shaped.hidden)]
            else:
                outputs = list(allocate(shaped.outputs))
            outcome = await self._dispatcher.run(shaped, choice, lease.call, outputs, trace.terms)
            if finish:
                found = await in_thread_to_the_end(finish, outputs)
                named = copy_results(found, allocate(tensors_of(found)))
            else:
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
            lease.call.mappings,
        )

    async def _detect(
        self, lease: Lease[ShapedLayer], device: str, allocate: Allocate, trace: Trace
    ) -> Result:
        """`submit` for a detector, whose network writes to the server's own arrays."""
        shaped = lease.handle
        with self._admission.holding(most_bytes(shaped.pipeline, shaped.outputs)):
            trace.terms = trace.terms._replace(shared=False)
            ran = await self.submit(lease, device, _fresh_outputs, trace)
            began, outputs = monotonic(), list(ran.outputs.values())
            found, legend = await in_thread_to_the_end(lease.call.detect, shaped.pipeline, outputs)
            results = copy_results(found, allocate(tensors_of(found)))
        phases, seconds = ran.phases, monotonic() - began
        phases = phases._replace(compute=phases.compute + seconds, total=phases.total + seconds)
        return ran._replace(outputs=results, phases=phases, legend=legend)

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
