"""Work that goes on when its caller is cancelled."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def shield(work: Awaitable[T]) -> asyncio.Future[T]:
    """Like `asyncio.shield`, which since Python 3.14 logs a failure that its caller has left.

    Here that is the usual end of work that was told to stop, and any caller can bring it about.
    """
    inner = asyncio.ensure_future(work)
    outer: asyncio.Future[T] = inner.get_loop().create_future()
    inner.add_done_callback(partial(_pass_on, outer))
    return outer


def _pass_on(outer: asyncio.Future[T], inner: asyncio.Future[T]) -> None:
    if inner.cancelled():
        outer.cancel()
        return
    error = inner.exception()  # which also marks it as seen
    if outer.cancelled():
        return
    if error is None:
        outer.set_result(inner.result())
    else:
        outer.set_exception(error)
