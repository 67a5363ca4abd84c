"""The Run RPC: from a request's bytes to its response's."""

from importlib.metadata import PackageNotFoundError, version
from time import monotonic, perf_counter

from convserve.server.call_memory import CallMemory
from convserve.server.gate import Context, Gate
from convserve.server.metrics import Metrics
from convserve.server.runner import Result, Runner
from convserve.server.shared_memory import SharedMemory
from convserve.v1 import service_pb2 as pb
from convserve.wire import calls, payloads
from convserve.wire.payloads import Payload

SERVICE = pb.DESCRIPTOR.services_by_name["ConvService"]


class CallService:
    def __init__(self, runner: Runner, memory: SharedMemory, metrics: Metrics, gate: Gate) -> None:
        self._runner = runner
        self._memory = memory
        self._metrics = metrics
        gate.add(SERVICE, {"Run": self._run}, raw=True)
        gate.add(SERVICE, {"GetServerInfo": self._describe})

    async def answer(
        self,
        request: pb.RunRequest,
        payload: Payload,
        arrived: float,
        deadline: float | None,
        envelope: pb.RunStreamResponse | None = None,
    ) -> bytes:
        """`arrived` is when decoding began, by `perf_counter`."""
        memory = CallMemory(self._memory, request.destinations)
        given = calls.decode_arguments(request, payload, memory.read)
        decode = perf_counter() - arrived
        result = await self._runner.run(
            request.name,
            given.inputs,
            version=request.version,
            device=request.device or "auto",
            algorithm=request.algorithm or None,
            layout=given.layout,
            output_dtype=given.output_dtype,
            crops=given.crops,
            frame_widths=given.frame_widths,
            weight=given.weight,
            bias=given.bias,
            allocate=memory.allocate,
            deadline=deadline,
            timed=request.kernel_times,
        )
        memory.check_still_attached()
        finished = perf_counter()
        response = _response(result, decode, finished - arrived, request.kernel_times)
        data = calls.encode_response(response, result.outputs, given.layout, memory.spans, envelope)
        self._metrics.phase("decode", decode)
        self._metrics.phase("encode", perf_counter() - finished)
        return data

    async def _run(self, data: bytes, context: Context) -> bytes:
        arrived = perf_counter()
        request, payload = payloads.parse(pb.RunRequest, data, calls.REQUEST_PLACES)
        return await self.answer(request, payload, arrived, deadline_of(context))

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


def _response(result: Result, decode: float, total: float, kernel_times: bool) -> pb.RunResponse:
    timings = result.timings
    response = pb.RunResponse(
        device=result.device,
        algorithms=result.algorithms,
        version=result.version,
        batch_size=result.batch_size,
    )
    phases = response.phases
    phases.decode, phases.queue, phases.total = decode, result.queue, total
    phases.upload, phases.compute, phases.download = timings[:3]
    if kernel_times:
        for kernel, seconds in zip(result.kernels, timings.kernels, strict=True):
            response.kernels.add(
                node=kernel.node,
                algorithm=kernel.algorithm,
                stage=kernel.stage,
                seconds=seconds,
                operations=kernel.operations,
            )
    for name, mapping in result.mappings.items():
        response.mappings.append(calls.encode_mapping(name, mapping))
    return response
