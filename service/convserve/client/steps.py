"""What a client's method yields for the blocking or the asynchronous client to carry out."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias, TypeVar

from convserve import checks
from convserve.errors import DeadlineExceeded

T = TypeVar("T")

_LONGEST_TIMEOUT = 1e8  # gRPC takes an overflowing deadline for a past one


class Rpc(NamedTuple):
    method: str
    request: bytes | Iterator[bytes]
    timeout: float | None
    on_reply: Callable[[bytes], None] | None = None  # for a method that streams its replies
    layer: str = ""  # of a call, which announces itself if it is large


class Wait(NamedTuple):
    """Gives the future's result, or raises DeadlineExceeded."""

    future: Future[Any]
    timeout: float | None
    subject: str  # what is waited for

    def too_late(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the deadline passed while waiting for {self.subject}.")


Step: TypeAlias = Rpc | Wait | float  # a number is a pause, in seconds
Steps: TypeAlias = Generator[Step, Any, T]


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._end = None
        if timeout is not None:
            seconds = checks.real("timeout", timeout, finite=False)
            self._end = time.monotonic() + min(max(seconds, 0), _LONGEST_TIMEOUT)

    def left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())


def on_a_thread(work: Callable[..., T], *arguments: object) -> Future[T]:
    """One of its own, since work that waits for a frozen server would use up a shared few."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error.with_traceback(None))

    threading.Thread(target=run, daemon=True).start()
    return future


def drive(steps: Steps[T], call: Callable[[Rpc], object] | None = None) -> T:
    """Carries the steps out on this thread, with `call` for their RPCs."""
    try:
        step = next(steps)
        while True:
            try:
                result = call(step) if call and type(step) is Rpc else _wait(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as finished:
        value: T = finished.value
        return value


def _wait(step: Step) -> object:
    assert not isinstance(step, Rpc)
    if isinstance(step, Wait):
        try:
            return step.future.result(step.timeout)
        except TimeoutError:
            raise step.too_late() from None
    time.sleep(step)
    return None
