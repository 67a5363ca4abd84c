"""A caller's memfd as the server maps it, and the calls that are writing to it."""

import asyncio
from collections import deque

from convserve.errors import FailedPrecondition
from convserve.wire.calls import Span

_MOST_RECALLS = 256


class Region:
    """It belongs to the event loop."""

    def __init__(self, memory: memoryview, file: int) -> None:
        self.memory = memory  # unmapped when the last call's view of it has gone
        self.file = file
        self._writes: list[Span] = []
        self._recalls: deque[Span] = deque()
        self._oldest_epoch = 0  # what was recalled before it is forgotten
        self._write_ended = asyncio.Event()

    def begin_write(self, field: str, span: Span) -> None:
        if span.epoch < self._oldest_epoch or any(_revokes(it, span) for it in self._recalls):
            raise FailedPrecondition(f"{field} has been taken back by its caller.")
        self._writes.append(span)

    def end_write(self, span: Span) -> None:
        self._writes.remove(span)
        self._write_ended.set()

    async def recall(self, span: Span) -> None:
        """Returns once no call of an earlier epoch can write there, even one still on its way."""
        self._recalls.append(span)
        if len(self._recalls) > _MOST_RECALLS:
            self._oldest_epoch = max(self._oldest_epoch, self._recalls.popleft().epoch)
        while any(_revokes(span, it) for it in self._writes):
            await self._next_end()

    async def until_unwritten(self) -> None:
        while self._writes:
            await self._next_end()

    async def _next_end(self) -> None:
        self._write_ended.clear()
        await self._write_ended.wait()


def _revokes(recall: Span, write: Span) -> bool:
    return (
        write.epoch < recall.epoch
        and write.offset < recall.offset + recall.length
        and recall.offset < write.offset + write.length
    )
