"""Python work on other threads, made to hand the GIL over quickly.

A call takes the GIL about a dozen times, and by default a busy thread keeps it 5 ms each time.
The short interval lasts only as long as such work, since it also makes calls interrupt each other.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_SHORT_SECONDS = 30e-6
_USUAL_SECONDS = sys.getswitchinterval()
_working: set[int] = set()
_lock = threading.Lock()


@contextmanager
def giving_way() -> Iterator[None]:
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


class BackgroundThreads(ThreadPoolExecutor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def work() -> T:
            with giving_way():
                return fn(*args, **kwargs)

        return super().submit(work)
