"""Work on the event loop that nobody waits for."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from convserve.errors import Error

T = TypeVar("T")
log = logging.getLogger(__name__)


class Tasks:
    """Keeps tasks alive, which the loop does not, and logs a failure that is a bug."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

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
