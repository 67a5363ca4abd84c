"""Processes that build kernels side by side, and take turns to run them on the card.

Nearly all of preparing a benchmark is the driver's compiler, which is serial in one process.
"""

import multiprocessing
import queue
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from threading import BrokenBarrierError
from types import SimpleNamespace

from convserve.engine.opencl.runtime.execution import OpenClExecution
from convserve.engine.tune import effort

# Prepares, and gives the function that measures.
Job = Callable[[], Callable[[], object]]

_SPAWN = multiprocessing.get_context("spawn")
_card: AbstractContextManager = nullcontext()
_waited = 0.0


@contextmanager
def card_turn() -> Iterator[None]:
    """Inside it, no other process of the pool runs anything on the card."""
    global _waited
    began = time.monotonic()
    with _card:
        _waited += time.monotonic() - began
        yield


def own_time() -> float:
    """A clock that stands still while this process waits for its turn."""
    return time.monotonic() - _waited


def _take_turns(card: AbstractContextManager) -> None:
    global _card
    _card = card
    effort.time = SimpleNamespace(monotonic=own_time)

    def in_turn(method: Callable) -> Callable:
        @wraps(method)
        def call(*arguments: object, **options: object) -> object:
            with card_turn():
                return method(*arguments, **options)

        return call

    OpenClExecution.run = in_turn(OpenClExecution.run)
    OpenClExecution.replay = in_turn(OpenClExecution.replay)


def turn_taking_pool(jobs: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(jobs, _SPAWN, _take_turns, (_SPAWN.RLock(),))


def _work(card, jobs, taken, prepared, results) -> None:
    _take_turns(card)
    measures = []
    while True:
        with taken.get_lock():
            position, taken.value = taken.value, taken.value + 1
        if position >= len(jobs):
            break
        try:
            measures.append(jobs[position]())
        except Exception:
            results.put(RuntimeError(f"{jobs[position]}:\n{traceback.format_exc()}"))
    with suppress(BrokenBarrierError):
        prepared.wait()
    with card:
        for measure in measures:
            try:
                results.put(measure())
            except Exception:
                results.put(RuntimeError(traceback.format_exc()))


def measured(jobs: Sequence[Job], processes: int) -> Iterator[object]:
    """Each job's result or exception. Nothing is measured until all processes have prepared."""
    count, results = min(processes, len(jobs)), _SPAWN.Queue()
    prepared = _SPAWN.Barrier(count)
    shared = _SPAWN.RLock(), jobs, _SPAWN.Value("i"), prepared, results
    workers = [_SPAWN.Process(target=_work, args=shared, daemon=True) for _ in range(count)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers) or not results.empty():
        if crashed := [worker.exitcode for worker in workers if worker.exitcode]:
            if not prepared.broken:
                yield RuntimeError(f"a process ended with status {crashed[0]}.")
            prepared.abort()
        with suppress(queue.Empty):
            yield results.get(timeout=0.2)
