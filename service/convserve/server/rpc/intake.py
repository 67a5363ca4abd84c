"""Receiving requests, within the process's memory.

gRPC tells a message's size only once all of it has arrived. So a call that announces its size is
admitted or refused first. The others take turns by the size of their connection's last message,
and in case that misleads, a guard watches the process's real memory.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from convserve.errors import Error, ResourceExhausted
from convserve.server.core import Core
from convserve.server.process_memory import private_bytes, return_freed_memory
from convserve.server.rpc.turns import Turns
from convserve.wire.announcement import SMALLEST, announced

_SHARE = 1 / 4  # of the budget's size, for messages that arrive unannounced
_MOST_PEERS = 4096
_MOST_SMALL_READS = 4  # at once from one connection, in case they are not small
# A slow or idle sender keeps its place only this long. After that the guard alone is left.
_ANNOUNCED_SECONDS, _CALL_SECONDS, _FRAME_SECONDS = 10.0, 2.0, 0.1
_LIBRARY_BYTES = 64 << 20  # resident pages of files, which count against a cgroup too
_FASTEST_BYTES_A_SECOND = 4e9  # at which messages can come in
_SOONEST_LOOK, _LATEST_LOOK = 0.01, 0.5

Task = asyncio.Task[Any]


@dataclass(slots=True)
class _Read:
    began: float
    streamed: bool
    shed: bool = False


class Intake:
    """It belongs to the event loop."""

    def __init__(self, core: Core, longest_message: int) -> None:
        self._admission, self._metrics = core.admission, core.metrics
        self._observer = core.observer
        self._host, self._longest = core.host, longest_message
        capacity, limit = int(_SHARE * core.host.total), core.memory_limit.nbytes
        self._turns = Turns(capacity)
        self._most_waiting = max(16, capacity // SMALLEST)  # each has sent up to that much
        # A message is copied twice more between its last byte and its handler, and a reply once.
        self._soft = max(limit - _LIBRARY_BYTES - 3 * longest_message, limit // 2)
        self._hard = (self._soft + limit - _LIBRARY_BYTES) // 2
        self._reads: dict[Task, _Read] = {}  # the oldest first
        self._reserved = 0  # of the budget, for unannounced messages
        self._released = asyncio.Event()
        self._calls_unannounced = 0  # that are being read
        self._sizes: dict[str, int] = {}  # by peer: the largest of its recent messages
        self._small_reads = WeakValueDictionary[str, asyncio.Semaphore]()

    async def only_message(self, context: Any, task: Task) -> object:
        call = announced(context.invocation_metadata() or ())
        if call is not None and call[0] <= self._longest:
            return await self._announced(context, task, *call)
        self._calls_unannounced += 1
        try:
            if self._calls_unannounced == 1 and self._host.used < self._host.total // 2:
                return await self._read(context, task, streamed=False)
            return await self._in_turn(context, task)
        finally:
            self._calls_unannounced -= 1

    async def next_message(self, context: Any, task: Task, last: int | None) -> object:
        """Of a stream, whose `last` message had so many bytes."""
        if last is not None and last < 2 * SMALLEST:
            return await context.read()
        await self._turns.take(expected := self._longest // 4 if last is None else last)
        give_back = partial(self._turns.give_back, expected)
        return await self._read_holding(context, task, True, give_back, _FRAME_SECONDS)

    async def guard(self) -> None:
        """For ever. It looks again as soon as messages could have filled what is free."""
        while True:
            if (used := private_bytes()) > self._soft:
                return_freed_memory()
                if (used := private_bytes()) > self._soft:
                    self._shed(streams_too=used > self._hard)
            pause = (self._soft - used) / _FASTEST_BYTES_A_SECOND
            soonest = _SOONEST_LOOK if self._reads else 10 * _SOONEST_LOOK
            await asyncio.sleep(min(max(pause, soonest), _LATEST_LOOK))

    async def _announced(self, context: Any, task: Task, nbytes: int, layer: str) -> object:
        try:
            self._admission.enter(layer, nbytes)
        except Error as error:
            self._observer.shed(layer, nbytes, error)
            raise
        leave = partial(self._admission.leave, layer, nbytes)
        return await self._read_holding(context, task, False, leave, _ANNOUNCED_SECONDS)

    async def _in_turn(self, context: Any, task: Task) -> object:
        peer = context.peer()
        if self._sizes.get(peer, SMALLEST) < SMALLEST:
            async with self._small_reads.setdefault(peer, asyncio.Semaphore(_MOST_SMALL_READS)):
                if self._sizes.get(peer, 0) < SMALLEST:
                    return self._noted(peer, await self._read(context, task, streamed=False))
        if len(self._turns.waiting) >= self._most_waiting and peer in self._sizes:
            self._metrics.reject("memory")
            raise ResourceExhausted("too many large requests are arriving.", retryable=True)
        await self._turns.take(expected := self._sizes.get(peer, self._longest))
        # What is known to be large is refused unread unless it fits, with the copy that it needs.
        reserved = min(2 * expected, self._host.room() // 2) if peer in self._sizes else 0
        try:
            await self._reserve(reserved)
        except BaseException:
            self._turns.give_back(expected)
            raise

        def give_back() -> None:
            self._reserved -= reserved
            self._host.release(reserved)
            self._released.set()
            self._turns.give_back(expected)

        data = await self._read_holding(context, task, False, give_back, _CALL_SECONDS)
        return self._noted(peer, data)

    async def _reserve(self, nbytes: int) -> None:
        """Waits while other arriving messages are in the way, as each refusal costs a resend."""
        if not nbytes:
            return
        while self._reserved and self._host.used + nbytes > self._host.total:
            self._released.clear()
            await self._released.wait()
        try:
            self._host.reserve(nbytes)
        except Error:
            self._metrics.reject("memory")
            raise
        self._reserved += nbytes

    def _noted(self, peer: str, data: object) -> object:
        if isinstance(data, bytes):
            if len(self._sizes) >= _MOST_PEERS:
                self._sizes.clear()
            self._sizes[peer] = max(len(data), self._sizes.get(peer, 0) * 7 // 8)
        return data

    async def _read_holding(
        self, context: Any, task: Task, streamed: bool, release: Callable[[], None], seconds: float
    ) -> object:
        """Calls `release` once: when the read ends, or after so many seconds."""
        pending = [release]

        def once() -> None:
            if pending:
                pending.pop()()

        lapse = asyncio.get_running_loop().call_later(seconds, once)
        try:
            return await self._read(context, task, streamed)
        finally:
            lapse.cancel()
            once()

    async def _read(self, context: Any, task: Task, streamed: bool) -> object:
        read = self._reads[task] = _Read(monotonic(), streamed)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if read.shed and not task.uncancel():
                self._metrics.reject("memory")
                message = "the server is near its memory limit, and has stopped receiving this."
                raise ResourceExhausted(message, retryable=True) from None
            raise
        finally:
            del self._reads[task]

    def _shed(self, streams_too: bool) -> None:
        """All but the oldest, so that some get through. A stream that waits may only be idle."""
        ripe = monotonic() - _SOONEST_LOOK  # a small message has arrived by then
        reads = [it for it in self._reads.items() if streams_too or not it[1].streamed]
        for task, read in reads[0 if streams_too else 1 :]:
            if read.began < ripe and not read.shed:
                read.shed = True
                task.cancel()
