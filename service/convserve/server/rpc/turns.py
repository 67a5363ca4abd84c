"""A semaphore that counts bytes."""

import asyncio
from collections import deque


class Turns:
    """Bytes, granted in order of arrival. A request larger than all of them goes alone."""

    def __init__(self, capacity: int) -> None:
        self.waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._capacity = capacity
        self._taken = 0
        self._passing = False

    def has(self, nbytes: int) -> bool:
        """Whether `take` would not wait."""
        return self._fits(nbytes) and (self._passing or not self.waiting)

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
        """Or takes them without waiting, if negative."""
        self._taken -= nbytes
        passed = []
        while self.waiting:
            wanted, turn = entry = self.waiting.popleft()
            if turn.cancelled():
                continue
            if self._fits(wanted):
                self._taken += wanted
                turn.set_result(None)
            else:
                passed.append(entry)
                if not self._passing:
                    break
        self.waiting.extendleft(reversed(passed))

    def allow_passing(self, allowed: bool) -> None:
        """Whether a request that fits goes ahead of earlier ones that do not."""
        self._passing = allowed
        self.give_back(0)

    def _fits(self, nbytes: int) -> bool:
        return not self._taken or self._taken + nbytes <= self._capacity
