"""Keeping the interpreter's other work out of the way of calls."""

import asyncio
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from time import thread_time
from typing import Any, TypeVar

from convserve.scheduling.time_slices import set_timer_slack, take_usual_slices

T = TypeVar("T")

_SHORT_SECONDS = 30e-6
_PATIENCE_NANOSECONDS = 3_000_000
_COLLECTION_SECONDS = 30.0
_COLLECTION_SHARE = 1 / 1000  # of the time, however many Plans there are
_USUAL_SECONDS = sys.getswitchinterval()
_working: set[int] = set()
_lock = threading.Lock()


@contextmanager
def giving_way() -> Iterator[None]:
    """Around work on another thread, which by default would keep the GIL 5 ms at a time.

    A call takes the GIL a dozen times. The short interval lasts only as long as such work, since
    it also makes calls interrupt each other.
    """
    take_usual_slices()
    with _lock:
        _working.add(threading.get_ident())
        sys.setswitchinterval(_SHORT_SECONDS)
    try:
        yield
    finally:
        with _lock:
            _working.discard(threading.get_ident())
            if not _working:
                sys.setswitchinterval(_USUAL_SECONDS)


def patiently(work: Callable[..., T], *arguments: object) -> T:
    """Inside `giving_way`, for long work in Python that no other layer's call waits for.

    The short interval cuts both ways: such work would take the GIL back from the event loop as
    quickly as it gave it up. With slack in its timers, it waits until the loop has finished.
    """
    set_timer_slack(_PATIENCE_NANOSECONDS)
    return work(*arguments)


class BackgroundThreads(ThreadPoolExecutor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def work() -> T:
            with giving_way():
                return fn(*args, **kwargs)

        return super().submit(work)


async def collect_garbage() -> None:
    """For ever. Left to Python, full collections come in bursts whenever shapes are planned.

    Each stops every call for as long as it takes to walk all Plans, so here they are rare.
    """
    # The middle generation is kept small too, since planning fills it much faster than it counts.
    gc.set_threshold(gc.get_threshold()[0], 0, 2**30)
    taken = 0.0
    while True:
        await asyncio.sleep(max(_COLLECTION_SECONDS, taken / _COLLECTION_SHARE))
        if gc.get_count()[2]:  # else nothing has grown old since the last
            began = thread_time()
            gc.collect()
            taken = thread_time() - began
