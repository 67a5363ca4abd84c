"""Running Plans on one WorkerContext, for the server and for `prepare` alike."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple
from weakref import WeakSet

from convserve.checks import Array
from convserve.engine.backend.device import Device, Execution, Timings, WorkerContext
from convserve.engine.backend.plan import Plan


@dataclass(eq=False)
class Runnable:
    """A Plan, and its Execution on each worker that has run it."""

    plan: Plan
    executions: dict[WorkerContext, Execution] = field(default_factory=dict, init=False)


class Run(NamedTuple):
    timings: Timings
    seconds: float  # all that the device took, waiting for its cores included
    binding: float  # seconds before that, at a Plan's first run on a worker


class Worker:
    """One thread at a time submits to it."""

    def __init__(self, device: Device) -> None:
        self.context = device.open_context()
        self.executions: WeakSet[Execution] = WeakSet()  # their Runnables own them
        self._busy = threading.Lock()

    def submit(
        self, runnable: Runnable, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool
    ) -> Run:
        """Fills `outputs`."""
        return self._submit(runnable, lambda it: it.run(inputs, outputs, timed))

    def submit_batch(
        self,
        runnable: Runnable,
        parts: Sequence[Sequence[Array]],
        outputs: Sequence[Array],
        timed: bool,
    ) -> Run:
        """`parts` has, for each input, the array of each call."""
        return self._submit(runnable, lambda it: it.run_batch(parts, outputs, timed))

    def _submit(self, runnable: Runnable, run: Callable[[Execution], Timings]) -> Run:
        with self._busy:
            began = bound = monotonic()
            execution = runnable.executions.get(self.context)
            if execution is None:
                execution = self._bind(runnable)
                bound = monotonic()
            timings = run(execution)
            return Run(timings, monotonic() - bound, bound - began)

    def trim(self) -> bool:
        """Gives back its scratch memory unless that is in use. Whether that freed any."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            before = self.context.nbytes
            self.context.trim()
            return self.context.nbytes < before
        finally:
            self._busy.release()

    def _bind(self, runnable: Runnable) -> Execution:
        sibling = next(iter(runnable.executions.copy().values()), None)
        execution = sibling.clone(self.context) if sibling else self.context.bind(runnable.plan)
        runnable.executions[self.context] = execution
        self.executions.add(execution)
        return execution
