"""Stopping a thread that is planning, between two nodes."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from convserve.errors import Cancelled

T = TypeVar("T")

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def until_stopped(stop: threading.Event, work: Callable[[], T]) -> T:
    """Once `stop` is set, the work's next checkpoint raises Cancelled."""
    token = _stop.set(stop)
    try:
        return work()
    finally:
        _stop.reset(token)


def checkpoint() -> None:
    if (stop := _stop.get()) is not None and stop.is_set():
        raise Cancelled("nobody waits for this work any more.")
