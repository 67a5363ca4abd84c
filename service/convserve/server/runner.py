"""The one way in for every transport: lease, check, admit, dispatch, run."""

import asyncio
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from convserve.catalog.catalog import Catalog, Version
from convserve.catalog.shape_cache import ShapeCache
from convserve.checks import Array
from convserve.engine.backend.device import Timings
from convserve.engine.backend.plan import Kernel
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.run.call import Call, make_call
from convserve.errors import DeadlineExceeded, Error, ResourceExhausted, invalid
from convserve.ir.tensors import Tensor
from convserve.ops.image import FrameMapping
from convserve.scheduling.dispatcher import Dispatcher
from convserve.scheduling.queue.job import Terms
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.server.admission import Admission, QueueFull
from convserve.server.limits import Limits
from convserve.server.observe.metrics import Metrics

T = TypeVar("T")
Inputs = ArrayLike | Mapping[str, ArrayLike]
Allocate = Callable[[Mapping[str, Tensor]], Sequence[Array]]

_LONGEST_ALGORITHM = 64
_MOST_CHECKED = 1024


class Result(NamedTuple):
    outputs: dict[str, Array]
    version: str
    device: str
    algorithms: tuple[str, ...]
    batch_size: int
    queue: float  # seconds
    timings: Timings  # of the whole batch
    kernels: tuple[Kernel, ...]  # lines up with `timings.kernels`
    mappings: dict[str, FrameMapping]


class Runner:
    """It belongs to the event loop."""

    def __init__(
        self,
        catalog: Catalog,
        shapes: ShapeCache[ShapedLayer],
        dispatcher: Dispatcher,
        admission: Admission,
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self._catalog = catalog
        self._shapes = shapes
        self._dispatcher = dispatcher
        self._admission = admission
        self._limits = limits
        self._metrics = metrics
        self._checked: dict[Hashable, Signature] = {}

    async def run(
        self,
        name: str,
        inputs: Inputs,
        *,
        version: str = "",
        device: str = "auto",
        algorithm: str | None = None,
        layout: str = "nchw",
        output_dtype: str = "float32",
        crops: Mapping[str, Sequence[int]] | None = None,
        frame_widths: Mapping[str, int] | None = None,
        weight: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        allocate: Allocate | None = None,
        deadline: float | None = None,
        timed: bool = False,
        alone: bool = False,
    ) -> Result:
        """`allocate` gives the outputs, in order, once the call has passed every check.

        `deadline` is on the monotonic clock. In `crops` and `frame_widths`, "" is the first input.
        `alone` says that no other call is expected, so this one may hold the loop for longer.
        Cancelling drops a queued call, and waits for a running one to let go of its arrays.
        """
        deadline = math.inf if deadline is None else deadline
        try:
            with await self._catalog.find(name, version) as layer:
                if weight is None and bias is None and not (crops or frame_widths):
                    call = self._plain_call(layer, inputs, layout, output_dtype)
                else:
                    call = make_call(
                        layer.pipeline,
                        inputs,
                        layout=layout,
                        output_dtype=output_dtype,
                        crops=crops and _named(crops, layer),
                        frame_widths=frame_widths and _named(frame_widths, layer),
                        weight=weight,
                        bias=bias,
                    )
                shaped = self._shapes.get(layer, (call.signature, algorithm))
                if shaped is None:
                    shaped = await self._admit_new_shape(layer, call, algorithm)
                terms = Terms(timed or self._metrics.enabled, deadline, alone)
                return await self._run(layer, shaped, call, device, allocate, terms)
        except asyncio.CancelledError:
            self._metrics.reject("deadline" if monotonic() >= deadline else "cancelled")
            raise
        except Error as error:
            self._count_refusal(error)
            # Frames that awaited it hold it too, and that cycle would keep the tensors alive.
            raise error.with_traceback(None) from None

    async def shaped(
        self, layer: Version, signature: Signature, algorithm: str | None = None
    ) -> ShapedLayer:
        shaped = self._shapes.get(layer, (signature, algorithm))
        if shaped is not None:
            return shaped
        if algorithm is not None and len(algorithm) > _LONGEST_ALGORITHM:
            raise invalid("algorithm", algorithm, "the name of an algorithm")
        pipeline, options = layer.pipeline, layer.options
        graph = await asyncio.to_thread(lower, pipeline, signature, options.precision)
        self._limits.check_graph(graph)
        shaped = ShapedLayer(layer.name, pipeline, options, signature, algorithm, graph)
        return self._shapes.add(layer, (signature, algorithm), shaped)

    async def _admit_new_shape(
        self, layer: Version, call: Call, algorithm: str | None
    ) -> ShapedLayer:
        nbytes = sum(array.nbytes for array in call.arrays)
        self._admission.enter(layer.name, nbytes)
        try:
            return await self.shaped(layer, call.signature, algorithm)
        finally:
            self._admission.leave(layer.name, nbytes)

    async def _run(
        self,
        layer: Version,
        shaped: ShapedLayer,
        call: Call,
        device: str,
        allocate: Allocate | None,
        terms: Terms,
    ) -> Result:
        shaped.users += 1  # first, as admission may evict
        try:
            self._admission.enter(layer.name, shaped.nbytes)
            try:
                choice = await self._dispatcher.choose(shaped, device)
                outputs = (allocate or _fresh_outputs)(shaped.outputs)
                outcome = await self._dispatcher.run(shaped, choice, call, outputs, terms)
            finally:
                self._admission.leave(layer.name, shaped.nbytes)
        finally:
            shaped.users -= 1
        self._metrics.ran(layer, outcome)
        placement = outcome.placement
        return Result(
            dict(zip(shaped.outputs, outputs, strict=True)),
            layer.digest,
            placement.device.info.name,
            placement.plan.algorithms,
            placement.calls,
            outcome.queue,
            outcome.timings,
            placement.plan.kernels,
            call.mappings,
        )

    def _plain_call(self, layer: Version, inputs: Inputs, layout: str, output_dtype: str) -> Call:
        """Checking a call takes longer than a small layer, so an array's shape is checked once."""
        key = None
        if type(inputs) is np.ndarray and inputs.flags.c_contiguous and inputs.flags.aligned:
            key = layer.digest, inputs.shape, inputs.dtype, layout, output_dtype
            if signature := self._checked.get(key):
                return Call(signature, [inputs], {})
        call = make_call(layer.pipeline, inputs, layout=layout, output_dtype=output_dtype)
        if key and len(call.arrays) == 1 and call.arrays[0] is inputs:
            if len(self._checked) >= _MOST_CHECKED:
                self._checked.clear()
            self._checked[key] = call.signature
        return call

    def _count_refusal(self, error: Error) -> None:
        if isinstance(error, QueueFull):
            self._metrics.reject(error.reason)
        elif isinstance(error, ResourceExhausted):
            self._metrics.reject("memory" if error.retryable else "limit")
        elif isinstance(error, DeadlineExceeded):
            self._metrics.reject("deadline")


def _named(by_input: Mapping[str, T], layer: Version) -> Mapping[str, T]:
    return {name or layer.pipeline.inputs[0].name: value for name, value in by_input.items()}


def _fresh_outputs(tensors: Mapping[str, Tensor]) -> list[Array]:
    return [np.empty(tensor.stored_shape, tensor.form.dtype) for tensor in tensors.values()]
