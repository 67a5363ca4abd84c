"""One client's shared memory: its callers' arrays, and scratch for arrays that live elsewhere."""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

import numpy as np
from numpy.typing import DTypeLike

from convserve import checks
from convserve.checks import Array
from convserve.client.region import Region
from convserve.client.steps import Deadline, Steps, Wait
from convserve.errors import FailedPrecondition, ResourceExhausted
from convserve.wire import tensors
from convserve.wire.calls import Span

_SCRATCH_STEP = 1 << 20
_MOST_SCRATCH = 32  # or one burst of calls would take all the server's regions


class Regions:
    def __init__(self, path: str) -> None:
        self.path = path  # empty until the server has been asked
        self._start_afresh()
        _ALL.add(self)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        lengths = checks.wholes("shape", (shape,) if np.isscalar(shape) else shape, 1)
        kind = tensors.checked_dtype("dtype", dtype)
        return np.ndarray(lengths, kind, self._create(math.prod(lengths) * kind.itemsize))

    def region_of(self, array: object) -> Region | None:
        """Where the array lies, if the server can use it in place."""
        owner = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if not isinstance(owner, Region):
            return None
        if owner.inherited:
            raise FailedPrecondition(
                "this array comes from empty() before a fork, so other processes write to it too. "
                "Call empty() in this process, or use ordinary arrays."
            )
        ready = tensors.travels_as_it_is(array) and array.flags.aligned
        return owner if ready and owner in self._mine else None

    def attach(self, regions: Iterable[Region], deadline: Deadline) -> Steps[None]:
        for region in regions:
            if attaching := region.attach(self.path):
                yield Wait(attaching, deadline.left(), "the server's shared-memory socket")

    def recall(self, written: Iterable[tuple[Region, Span]]) -> Steps[None]:
        """After a failure. It outwaits any timeout, as the caller may reuse its arrays next."""
        for answer in [region.recall(self.path, span) for region, span in written]:
            yield Wait(answer, None, "the server")

    def borrow(self, size: int, deadline: Deadline) -> Steps[Region]:
        """Attached scratch for one call, to `give_back`. Calls wait their turn for it."""
        while True:
            yield from self._take_turn(deadline)
            try:
                region = self._scratch(size)
                yield from self.attach([region], deadline)
                return region
            except BaseException as error:
                full = isinstance(error, ResourceExhausted) and error.retryable
                if not (full and self._make_do()):
                    self.give_back(None)
                    raise

    def give_back(self, region: Region | None) -> None:
        """None after a failure, since the server may still write to that scratch."""
        with self._lock:
            if region is not None:
                self._idle.append(region)
            while self._waiting:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._lent -= 1

    def close(self) -> None:
        with self._lock:
            self._idle.clear()
            mine = list(self._mine)
        for region in mine:
            region.release()

    def _start_afresh(self) -> None:
        self._mine: weakref.WeakSet[Region] = weakref.WeakSet()
        self._idle: list[Region] = []
        self._lent, self._most_lent = 0, _MOST_SCRATCH
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    def _take_turn(self, deadline: Deadline) -> Steps[None]:
        with self._lock:
            if not self._lent:
                self._most_lent = _MOST_SCRATCH
            if self._lent < self._most_lent:
                self._lent += 1
                return
            self._waiting.append(turn := Future[None]())
        try:
            yield Wait(turn, deadline.left(), "shared memory that other calls are using")
        except BaseException:
            if not turn.cancel():
                self.give_back(None)
            raise

    def _make_do(self) -> bool:
        """The server has no more regions. Gives up this turn if another call's will come."""
        with self._lock:
            if self._idle:  # one has come back meanwhile
                self._lent -= 1
            elif self._lent > 1:
                self._lent = self._most_lent = self._lent - 1
            else:
                return False
            return True

    def _scratch(self, size: int) -> Region:
        with self._lock:
            region = self._idle.pop() if self._idle else None
        if region is not None and len(region) >= size:
            return region
        return self._create(size + -size % _SCRATCH_STEP)

    def _create(self, size: int) -> Region:
        region = Region.create(size)
        with self._lock:
            self._mine.add(region)
        return region


_ALL: weakref.WeakSet[Regions] = weakref.WeakSet()


def _leave_the_parents_regions() -> None:
    """Unlike ordinary memory, they are not copied for a child."""
    for regions in _ALL:
        for region in regions._mine:
            region.inherited = True
            region.close_link()
        regions._start_afresh()


os.register_at_fork(after_in_child=_leave_the_parents_regions)
