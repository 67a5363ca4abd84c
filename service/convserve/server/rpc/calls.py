"""The Run RPC: from a request's bytes to its response's."""

import itertools
import math
from collections.abc import Awaitable, Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from time import monotonic
from typing import NamedTuple

from convserve.engine.run.resolver import Repeat
from convserve.scheduling.queue.job import Terms
from convserve.server.observe.metrics import Metrics
from convserve.server.rpc.call_memory import CallMemory
from convserve.server.rpc.gate import Context, Gate
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.runner import Result, Runner, Target
from convserve.v1 import service_pb2 as pb
from convserve.wire import calls, payloads, tensors
from convserve.wire.calls import Request, Source, Span
from convserve.wire.heap import keep_freed_memory_for
from convserve.wire.payloads import Buffer
from convserve.wire.responses import (
    Response,
    encode_legend,
    encode_mappings,
    encode_phases,
    encode_summary,
)

SERVICE = pb.DESCRIPTOR.services_by_name["ConvService"]

_LONGEST_REMEMBERED, _MOST_LENGTHS = 2048, 1024
_NO_SPANS: Mapping[str, Span] = {}
_LOOK_EVERY = 16
_QUIET_SECONDS = 1.0


class _Note(NamedTuple):
    """What is worked out once for all repeats of a call."""

    request: Request
    target: Target
    only: Source | None  # its one tensor, if that is unnamed and all else is in the messages too


class CallService:
    def __init__(self, runner: Runner, memory: SharedMemory, metrics: Metrics, gate: Gate) -> None:
        self._runner = runner
        self._memory = memory
        self._metrics = metrics
        self._gate = gate
        self._payloads: dict[int, slice] = {}  # where the last message of each length had its one
        self._count = itertools.count()
        self._last_busy = -_QUIET_SECONDS
        keep_freed_memory_for(1 << 30)
        gate.add(SERVICE, {"Run": self._run}, raw=True)
        gate.add(SERVICE, {"GetServerInfo": self._describe})

    def answer(
        self,
        message: pb.RunRequest,
        contents: Sequence[Buffer],
        arrived: float,
        deadline: float,
        envelope: pb.RunStreamResponse | None = None,
        alone: bool = False,
    ) -> Awaitable[bytes]:
        """`contents` is what `take_contents` took from the message. Times are monotonic."""
        description = message.SerializeToString()
        note = self._runner.recall(description) or _note(message)
        repeat = Repeat(description, note) if len(description) <= _LONGEST_REMEMBERED else None
        return self._answer(note, repeat, contents, arrived, deadline, envelope, alone)

    async def _answer(
        self,
        note: _Note,
        repeat: Repeat | None,
        contents: Sequence[Buffer],
        arrived: float,
        deadline: float,
        envelope: pb.RunStreamResponse | None,
        alone: bool,
    ) -> bytes:
        request, streamed = note.request, envelope is not None
        terms = Terms(arrived, deadline, request.timed, alone, bool(request.destinations), streamed)
        response = Response(request.options["layout"], envelope)
        if note.only is not None:
            field, shape, dtype, _ = note.only
            x, spans = tensors.view(field, contents[0], shape, dtype), _NO_SPANS
            result = await self._runner.run(note.target, x, terms, repeat, response.allocate)
        else:
            result, spans = await self._run_in_general(note, contents, terms, repeat, response)
        data = response.encode(result.outputs, spans, _rest(result, request))
        self._metrics.encoded(monotonic() - arrived - result.phases.total)
        return data

    async def _run_in_general(
        self,
        note: _Note,
        contents: Sequence[Buffer],
        terms: Terms,
        repeat: Repeat | None,
        response: Response,
    ) -> tuple[Result, Mapping[str, Span]]:
        """Also gives the spans of the outputs that lie in shared memory."""
        request, target, given = note.request, note.target, iter(contents)
        memory = CallMemory(self._memory, request.destinations)
        named = {name: it.array(next(given), memory.read) for name, it in request.inputs.items()}
        if request.weights:
            own = {name: it.array(next(given), memory.read) for name, it in request.weights.items()}
            target = target._replace(options={**target.options, **own})
        inputs = named[""] if len(named) == 1 and "" in named else named
        allocate = memory.allocate if request.destinations else response.allocate
        try:
            result = await self._runner.run(target, inputs, terms, repeat, allocate)
        finally:
            memory.end_writes()
        memory.check_still_attached()
        return result, memory.spans

    def _run(self, data: bytes, context: Context) -> Awaitable[bytes]:
        arrived = monotonic()
        deadline, alone = deadline_of(context), self._alone(arrived)
        # Parsing takes as long as a small layer, so a repeat is known by all but its tensor.
        if (where := self._payloads.get(len(data))) is not None:
            description = data[: where.start], len(data), data[where.stop :]
            if note := self._runner.recall(description):
                repeat, contents = Repeat(description, note), [memoryview(data)[where]]
                return self._answer(note, repeat, contents, arrived, deadline, None, alone)
        message, payload = payloads.parse_request(pb.RunRequest, data, calls.REQUEST_PLACES)
        taken = calls.take_contents(message, payload)
        if len(taken) == 1 and 0 < len(taken[0]) >= len(data) - _LONGEST_REMEMBERED:
            where = payloads.only_payload(data, calls.REQUEST_PLACES)
            if where is not None:
                if len(self._payloads) >= _MOST_LENGTHS:
                    self._payloads.clear()
                self._payloads[len(data)], note = where, _note(message)
                repeat = Repeat((data[: where.start], len(data), data[where.stop :]), note)
                return self._answer(note, repeat, taken, arrived, deadline, None, alone)
        return self.answer(message, taken, arrived, deadline, alone=alone)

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
    only = it.inputs.get("")
    simple = only and not (only.span or len(it.inputs) > 1 or it.weights or it.destinations)
    target = Target(it.name, it.version, it.device, it.algorithm, it.options)
    return _Note(it, target, only if simple else None)


def _rest(result: Result, request: calls.Request) -> bytes:
    """A response's fields besides its outputs."""
    rest = encode_summary(result.version, result.device, result.algorithms, result.batch_size)
    rest += encode_phases(result.phases)
    if request.timed or result.mappings or result.legend:
        rest += _details(result, request.timed)
    if result.keeps_type and request.options["output_dtype"] is None:
        rest += pb.RunResponse(keeps_type=True).SerializeToString()
    return rest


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
