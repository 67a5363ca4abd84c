"""Getting work and results onto the event loop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from convserve.errors import Error
from convserve.shielding import shield

T = TypeVar("T")
log = logging.getLogger(__name__)


def tell(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """From another thread, which may outlive the loop."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def settle(waiter: asyncio.Future[Any], result: object) -> None:
    """With a value or an exception, unless nobody waits any more."""
    if waiter.done():
        return
    if isinstance(result, StopIteration):  # a Future refuses it, and would stay pending for ever
        failure = RuntimeError("an iterator ended early")
        failure.__cause__ = result
        waiter.set_exception(failure)
    elif isinstance(result, Exception):
        waiter.set_exception(result)
    else:
        waiter.set_result(result)


class Tasks:
    """Keeps background work alive, which the loop does not, and logs a failure that is a bug."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, Error):
            log.error("task_failed", exc_info=error)


async def in_thread_to_the_end(work: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller waits for the thread.

    So whatever lock or reservation the caller holds still covers the work.
    """
    future = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
    try:
        return await shield(future)
    except asyncio.CancelledError:
        await outlast(future)
        raise
    finally:
        del future  # or its failure's traceback would close a cycle


async def outlast(future: asyncio.Future[Any]) -> None:
    """Waits until it is done, however often this task is cancelled, and drops its result."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    if not future.cancelled():
        future.exception()
