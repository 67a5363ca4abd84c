"""The Run RPC: from a request's bytes to its response's."""

import itertools
import math
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from time import monotonic

from convserve.engine.run.resolver import Repeat
from convserve.scheduling.queue.job import Terms
from convserve.server.observe.metrics import Metrics
from convserve.server.rpc.call_memory import CallMemory
from convserve.server.rpc.gate import Context, Gate
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.runner import Result, Runner, Target
from convserve.v1 import service_pb2 as pb
from convserve.wire import calls, payloads
from convserve.wire.calls import Request
from convserve.wire.heap import keep_freed_memory_for
from convserve.wire.payloads import Buffer
from convserve.wire.responses import Outline, encode_legend, encode_mappings

SERVICE = pb.DESCRIPTOR.services_by_name["ConvService"]

_LONGEST_REMEMBERED = 2048
_LOOK_EVERY = 16
_QUIET_SECONDS = 1.0


@dataclass(slots=True)
class _Note:
    """What is worked out once for all repeats of a call."""

    request: Request
    target: Target
    outline: Outline | None = None
    outlined: object = None  # what the outline depends on besides the request


class CallService:
    def __init__(self, runner: Runner, memory: SharedMemory, metrics: Metrics, gate: Gate) -> None:
        self._runner = runner
        self._memory = memory
        self._metrics = metrics
        self._gate = gate
        self._count = itertools.count()
        self._last_busy = -_QUIET_SECONDS
        keep_freed_memory_for(1 << 30)
        gate.add(SERVICE, {"Run": self._run}, raw=True)
        gate.add(SERVICE, {"GetServerInfo": self._describe})

    async def answer(
        self,
        message: pb.RunRequest,
        contents: Sequence[Buffer],
        arrived: float,
        deadline: float,
        envelope: pb.RunStreamResponse | None = None,
        alone: bool = False,
    ) -> bytes:
        """`contents` is what `take_contents` took from the message. Times are monotonic."""
        description = message.SerializeToString()
        note = self._runner.recall(description) or _note(message)
        repeat = Repeat(description, note) if len(description) <= _LONGEST_REMEMBERED else None
        request, target, given = note.request, note.target, iter(contents)
        memory = CallMemory(self._memory, request.destinations)
        inputs = {name: it.array(next(given), memory.read) for name, it in request.inputs.items()}
        if request.weights:
            own = {name: it.array(next(given), memory.read) for name, it in request.weights.items()}
            target = target._replace(options={**target.options, **own})
        shared, streamed = bool(request.destinations), envelope is not None
        try:
            result = await self._runner.run(
                target,
                inputs[""] if len(inputs) == 1 and "" in inputs else inputs,
                Terms(arrived, deadline, request.timed, alone, shared, streamed),
                memory.allocate,
                repeat,
            )
        finally:
            memory.end_writes()
        memory.check_still_attached()
        data = _response(note, result, memory, envelope)
        self._metrics.encoded(monotonic() - arrived - result.phases.total)
        return data

    def _run(self, data: bytes, context: Context) -> Awaitable[bytes]:
        arrived = monotonic()
        message, payload = payloads.parse_request(pb.RunRequest, data, calls.REQUEST_PLACES)
        contents = calls.take_contents(message, payload)
        return self.answer(
            message, contents, arrived, deadline_of(context), alone=self._alone(arrived)
        )

    def _alone(self, now: float) -> bool:
        """Whether a short call may run on the event loop, which spares it two thread wake-ups.

        A busy loop cannot see other calls arrive, so every so often one goes to a worker anyway.
        """
        if self._gate.in_flight > 1:
            self._last_busy = now
        return next(self._count) % _LOOK_EVERY > 0 and now - self._last_busy > _QUIET_SECONDS

    async def _describe(self, _: object, context: Context) -> pb.GetServerInfoResponse:
        socket = str(self._memory.path or "")
        return pb.GetServerInfoResponse(version=package_version(), shared_memory_socket=socket)


def deadline_of(context: Context) -> float:
    left = context.time_remaining()
    return math.inf if left is None else monotonic() + left


def package_version() -> str:
    try:
        return version("convserve")
    except PackageNotFoundError:
        return "source"


def _note(message: pb.RunRequest) -> _Note:
    it = calls.decode_request(message)
    return _Note(it, Target(it.name, it.version, it.device, it.algorithm, it.options))


def _response(
    note: _Note, result: Result, memory: CallMemory, envelope: pb.RunStreamResponse | None
) -> bytes:
    request, at = note.request, calls.start_of(envelope)
    arrays = list(result.outputs.values())
    shapes = [array.shape for array in arrays]
    outlined = result.version, result.device, result.algorithms, result.batch_size, at, shapes
    if note.outline is None or note.outlined != outlined:
        summary = pb.RunResponse(
            device=result.device,
            algorithms=result.algorithms,
            version=result.version,
            batch_size=result.batch_size,
        )
        note.outline = Outline(result.outputs, request.options["layout"], memory.spans, summary, at)
        note.outlined = outlined
    pieces = note.outline.pieces(arrays, result.phases)
    if request.timed or result.mappings or result.legend:
        pieces.append(_details(result, request.timed))
    return calls.join(pieces, envelope)


def _details(result: Result, kernel_times: bool) -> bytes:
    response = pb.RunResponse(legend=result.legend and encode_legend(result.legend))
    if kernel_times:
        for kernel, seconds in zip(result.kernels, result.kernel_seconds, strict=True):
            response.kernels.add(
                node=kernel.node,
                algorithm=kernel.algorithm,
                stage=kernel.stage,
                seconds=seconds,
                operations=kernel.operations,
            )
    response.mappings.extend(encode_mappings(result.mappings))
    return response.SerializeToString()
