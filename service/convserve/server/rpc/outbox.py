"""Results that their callers have yet to read: charged to the budget, and not held for ever."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from convserve.catalog.budget import MemoryBudget
from convserve.server.rpc.listeners import hang_up
from convserve.server.rpc.turns import Turns
from convserve.shielding import shield

log = logging.getLogger(__name__)

STALLED_SECONDS = 5.0
LARGE = 64 << 10  # a smaller result is within the cost of a connection
_COPIES = 2  # ours and gRPC's
_STREAMS_SHARE = 1 / 4  # of the budget


class _Write(NamedTuple):
    began: float
    peer: str
    nbytes: int
    end: Callable[[], object] | None  # ends its stream


class Outbox:
    """It belongs to the event loop."""

    def __init__(self, host: MemoryBudget) -> None:
        self.nbytes = 0
        self._host = host
        self._writes: dict[asyncio.Future[Any], _Write] = {}
        # Streams book their large results here until they are read, and so leave memory to calls.
        self.room = Turns(int(_STREAMS_SHARE * host.total) // _COPIES)

    def hold(self, nbytes: int) -> None:
        self.nbytes += nbytes
        self._host.charge(nbytes)

    def release(self, nbytes: int) -> None:
        self.nbytes -= nbytes
        self._host.release(nbytes)

    def sending(
        self,
        write: asyncio.Future[Any],
        context: Any,
        nbytes: int,
        end: Callable[[], object] | None = None,
    ) -> None:
        """`write` is done when gRPC has let go of the message."""
        self._writes[write] = _Write(monotonic(), context.peer(), _COPIES * nbytes, end)
        self.hold(_COPIES * nbytes)
        write.add_done_callback(partial(self._sent, _COPIES * nbytes))

    def write(self, context: Any, data: bytes, end: Callable[[], object]) -> Awaitable[None]:
        """One message of a stream."""
        if len(data) < LARGE:
            return context.write(data)  # type: ignore[no-any-return]
        write = asyncio.ensure_future(context.write(data))
        self.sending(write, context, len(data), end)
        return shield(write)  # gRPC keeps the message even when its stream is ended

    async def watch(self) -> None:
        """For ever: while others are short of memory, it cuts off readers who have stopped."""
        last_slow = -math.inf
        while True:
            await asyncio.sleep(STALLED_SECONDS / 10)
            now = monotonic()
            if any(now - it.began > STALLED_SECONDS / 10 for it in self._writes.values()):
                last_slow = now
            # A result that waits for a slow reader's room must not hold up those that fit.
            self.room.allow_passing(now - last_slow < STALLED_SECONDS)
            if not self.room.waiting and now - self._host.last_shortage > STALLED_SECONDS / 5:
                continue
            for key, write in list(self._writes.items()):
                if now - write.began > STALLED_SECONDS:
                    del self._writes[key]
                    log.warning("reader_stalled", extra={"peer": write.peer, "bytes": write.nbytes})
                    if write.end is not None:
                        write.end()
                    hang_up(write.peer)  # the only way to make gRPC drop the message

    def _sent(self, nbytes: int, write: asyncio.Future[Any]) -> None:
        self._writes.pop(write, None)
        if not write.cancelled():
            write.exception()  # its stream may have ended, and be unable to look
        self.release(nbytes)
