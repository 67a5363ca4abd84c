"""One ModelInfer request, from its bytes to its response's."""

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from convserve.catalog.version import Version
from convserve.checks import Array
from convserve.errors import DeadlineExceeded, Error, InvalidArgument, shown
from convserve.scheduling.queue.job import Terms
from convserve.server.core import Core
from convserve.server.rpc.calls import deadline_of
from convserve.server.rpc.gate import Context, Gate
from convserve.server.rpc.open_inference.classes import best_classes
from convserve.server.rpc.open_inference.description import Description
from convserve.server.rpc.open_inference.parameters import Parameters, read_parameters
from convserve.server.rpc.open_inference.regions import Regions, Window
from convserve.server.rpc.open_inference.statistics import Statistics
from convserve.server.runner import Target
from convserve.wire import inference
from convserve.wire.calls import Span
from convserve.wire.payloads import Payload


class Models:
    """The layers as this protocol's models."""

    def __init__(self, core: Core, gate: Gate) -> None:
        self.regions = Regions(core.settings)
        self._core = core
        self._gate = gate
        self._descriptions = WeakKeyDictionary[Version, Description]()
        self._statistics = WeakKeyDictionary[Version, Statistics]()

    async def find(self, name: str, version: str) -> Version:
        """Many Triton clients ask for version 1 unless told otherwise. It means the current one."""
        return await self._core.catalog.find(name, "" if version == "1" else version)

    async def describe(self, layer: Version) -> Description:
        if layer not in self._descriptions:
            self._descriptions[layer] = await asyncio.to_thread(Description, layer.pipeline)
        return self._descriptions[layer]

    def statistics(self, layer: Version) -> Statistics:
        if layer not in self._statistics:
            self._statistics[layer] = Statistics()
        return self._statistics[layer]

    async def answer(
        self, request: Any, payload: Payload, arrived: float, context: Context, streamed: bool
    ) -> bytes:
        """`arrived` is when decoding began, on the monotonic clock."""
        layer = await self.find(request.model_name, request.model_version)
        try:
            return await self._answer(layer, request, payload, arrived, context, streamed)
        except Error:
            self.statistics(layer).failed(monotonic() - arrived)
            raise

    async def _answer(
        self,
        layer: Version,
        request: Any,
        payload: Payload,
        arrived: float,
        context: Context,
        streamed: bool,
    ) -> bytes:
        parameters = read_parameters(request)
        deadline = _deadline(context, parameters)
        destinations = self._windows(parameters.shared_outputs, context)
        sources = self._windows(parameters.shared_inputs, context)
        with self._core.host.holding(sum(it.length for it in sources.values())):
            if request.raw_input_contents and not sources:
                inputs = inference.decode_inputs(request, payload, {})
            else:  # copying, and reading typed values one by one, would hold up the loop
                inputs = await asyncio.to_thread(_read_inputs, request, payload, sources)
        version = "" if request.model_version == "1" else request.model_version
        options = dict(parameters.options)
        device, algorithm = options.pop("device", "auto"), options.pop("algorithm", None)
        target = Target(layer.name, version, device, algorithm, options)
        terms = Terms(arrived, deadline, streamed=streamed)
        result = await self._core.runner.run(target, inputs, terms)
        finished = monotonic()
        wanted = inference.requested_outputs(request, list(result.outputs))
        outputs = {name: result.outputs[name] for name in wanted}
        for name, count in parameters.classes.items():
            batched = (await self.describe(layer)).takes_batches
            outputs[name] = await asyncio.to_thread(
                best_classes, outputs[name], count, batched, layer.pipeline.labels
            )
        if destinations:
            await _write_outputs(outputs, destinations, deadline)
        data = inference.encode_response(request, result.version, outputs, destinations, streamed)
        self._core.metrics.encoded(monotonic() - finished)
        self.statistics(layer).succeeded(result, monotonic() - arrived)
        return data

    def _windows(self, spans: Mapping[str, Span], context: Context) -> dict[str, Window]:
        return {
            name: self.regions.window(self._gate.caller(context), name, span)
            for name, span in spans.items()
        }


def _deadline(context: Context, parameters: Parameters) -> float:
    ends = deadline_of(context), parameters.timeout and monotonic() + parameters.timeout
    return min(filter(None, ends))


def _read_inputs(request: Any, payload: Payload, sources: Mapping[str, Window]) -> dict[str, Array]:
    return inference.decode_inputs(request, payload, {k: it.read() for k, it in sources.items()})


async def _write_outputs(
    outputs: Mapping[str, Array], destinations: Mapping[str, Window], deadline: float
) -> None:
    arrays = {name: inference.raw_contents(outputs[name]) for name in destinations}
    for name, array in arrays.items():
        if array.nbytes > (room := destinations[name].length):
            raise InvalidArgument(
                f"output {shown(name)} has {room} bytes of shared memory; it needs {array.nbytes}."
            )
    given_up = False

    def write() -> None:
        for name, array in arrays.items():
            # A caller whose call has ended may be using its memory for the next.
            if given_up or monotonic() >= deadline:
                raise DeadlineExceeded("the deadline passed before the outputs were written.")
            destinations[name].write(array)

    try:
        await asyncio.to_thread(write)
    finally:
        given_up = True
