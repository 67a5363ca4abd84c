"""The Run RPC: from a request's bytes to its response's."""

import itertools
from collections.abc import Awaitable
from importlib.metadata import PackageNotFoundError, version
from time import monotonic, perf_counter

from convserve.server.observe.metrics import Metrics
from convserve.server.rpc.call_memory import CallMemory
from convserve.server.rpc.gate import Context, Gate
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.runner import Result, Runner
from convserve.v1 import service_pb2 as pb
from convserve.wire import calls
from convserve.wire.calls import Request
from convserve.wire.heap import keep_freed_memory
from convserve.wire.payloads import Decoder, Payload

SERVICE = pb.DESCRIPTOR.services_by_name["ConvService"]

_LOOK_EVERY = 16
_QUIET_SECONDS = 1.0


class CallService:
    def __init__(self, runner: Runner, memory: SharedMemory, metrics: Metrics, gate: Gate) -> None:
        self._runner = runner
        self._memory = memory
        self._metrics = metrics
        self._gate = gate
        self._count = itertools.count()
        self._had_company = -_QUIET_SECONDS
        self._decode = Decoder(pb.RunRequest, calls.REQUEST_PLACES, calls.decode_request)
        keep_freed_memory()
        gate.add(SERVICE, {"Run": self._run}, raw=True)
        gate.add(SERVICE, {"GetServerInfo": self._describe})

    async def answer(
        self,
        request: Request,
        payload: Payload,
        arrived: float,
        deadline: float | None,
        envelope: pb.RunStreamResponse | None = None,
        alone: bool = False,
    ) -> bytes:
        """`arrived` is when decoding began, by `perf_counter`."""
        memory = CallMemory(self._memory, request.destinations)
        inputs = {name: it.array(payload, memory.read) for name, it in request.inputs.items()}
        weight = request.weight.array(payload, memory.read) if request.weight else None
        bias = request.bias.array(payload, memory.read) if request.bias else None
        decode = perf_counter() - arrived
        result = await self._runner.run(
            request.name,
            inputs[""] if len(inputs) == 1 and "" in inputs else inputs,
            layout=request.layout,
            weight=weight,
            bias=bias,
            allocate=memory.allocate,
            deadline=deadline,
            alone=alone,
            **request.options,
        )
        memory.check_still_attached()
        finished = perf_counter()
        at = calls.start_of(envelope)
        pieces = calls.encode_outputs(result.outputs, request.layout, memory.spans, at)
        pieces += (
            calls.encode_summary(
                result.device, result.algorithms, result.version, result.batch_size
            ),
            calls.encode_phases(decode, result.queue, *result.timings[:3], finished - arrived),
        )
        if request.options["timed"] or result.mappings:
            pieces.append(_details(result, request.options["timed"]))
        data = calls.join(pieces, envelope)
        self._metrics.phase("decode", decode)
        self._metrics.phase("encode", perf_counter() - finished)
        return data

    def _run(self, data: bytes, context: Context) -> Awaitable[bytes]:
        arrived = perf_counter()
        request, payload = self._decode(data)
        return self.answer(
            request, payload, arrived, deadline_of(context), alone=self._alone(arrived)
        )

    def _alone(self, now: float) -> bool:
        """Whether a short call may run on the event loop, which spares it two thread wake-ups.

        A busy loop cannot see other calls arrive, so every so often one goes to a worker anyway.
        """
        if self._gate.in_flight > 1:
            self._had_company = now
        return next(self._count) % _LOOK_EVERY > 0 and now - self._had_company > _QUIET_SECONDS

    async def _describe(self, _: object, context: Context) -> pb.GetServerInfoResponse:
        socket = str(self._memory.path or "")
        return pb.GetServerInfoResponse(version=package_version(), shared_memory_socket=socket)


def deadline_of(context: Context) -> float | None:
    left = context.time_remaining()
    return None if left is None else monotonic() + left


def package_version() -> str:
    try:
        return version("convserve")
    except PackageNotFoundError:
        return "source"


def _details(result: Result, kernel_times: bool) -> bytes:
    response = pb.RunResponse()
    if kernel_times:
        for kernel, seconds in zip(result.kernels, result.timings.kernels, strict=True):
            response.kernels.add(
                node=kernel.node,
                algorithm=kernel.algorithm,
                stage=kernel.stage,
                seconds=seconds,
                operations=kernel.operations,
            )
    for name, mapping in result.mappings.items():
        response.mappings.append(calls.encode_mapping(name, mapping))
    return response.SerializeToString()
