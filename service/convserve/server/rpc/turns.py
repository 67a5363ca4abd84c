"""A semaphore that counts bytes."""

import asyncio
from collections import deque


class Turns:
    """Bytes, granted in order of arrival. A request larger than all of them goes alone."""

    def __init__(self, capacity: int) -> None:
        self.waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._capacity = capacity
        self._taken = 0

    async def take(self, nbytes: int) -> None:
        entry = nbytes, asyncio.get_running_loop().create_future()
        self.waiting.append(entry)
        self.give_back(0)
        try:
            await entry[1]
        except asyncio.CancelledError:
            self.give_back(0 if entry[1].cancelled() else nbytes)
            raise

    def give_back(self, nbytes: int) -> None:
        self._taken -= nbytes
        while self.waiting:
            wanted, turn = self.waiting[0]
            if not turn.cancelled():
                if self._taken and self._taken + wanted > self._capacity:
                    return
                self._taken += wanted
                turn.set_result(None)
            self.waiting.popleft()
