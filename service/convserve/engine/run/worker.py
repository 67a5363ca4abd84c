"""Running Plans on one WorkerContext, for the server and for `prepare` alike."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple
from weakref import WeakSet

from convserve.checks import Array
from convserve.engine.backend.device import Device, Execution, Timings, WorkerContext
from convserve.engine.backend.plan import Plan
from convserve.engine.run.half_range import has_faint_image, keeping_sound_images

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Runnable:
    """A Plan, and its Execution on each worker that has run it."""

    plan: Plan
    executions: dict[WorkerContext, Execution] = field(default_factory=dict, init=False)
    twin: "Runnable | None" = field(default=None, init=False)
    _planning: threading.Lock = field(default_factory=threading.Lock, init=False)

    def plan_twin(self) -> "Runnable":
        """The same work in fp32. It is planned once, for the first call that needs it."""
        with self._planning:
            assert self.plan.in_fp32
            if self.twin is None:
                _log.warning("fp16_out_of_range", extra={"effect": "such calls run again, in fp32"})
                self.twin = Runnable(self.plan.in_fp32())
            return self.twin


class TwinWantedError(Exception):
    """A call left the range of halves. It may be submitted again after `runnable.plan_twin()`."""

    def __init__(self, runnable: Runnable) -> None:
        self.runnable = runnable


class Run(NamedTuple):
    timings: Timings
    seconds: float  # all that the device took, waiting for its cores included
    binding: float  # seconds before that, at a Plan's first run on a worker


class Worker:
    """One thread at a time submits to it."""

    def __init__(self, device: Device, shared: bool = False) -> None:
        """One that is `shared` among callers plans nothing, and raises TwinWantedError instead."""
        self._shared = shared
        self.context = device.open_context()
        self.executions: WeakSet[Execution] = WeakSet()  # their Runnables own them
        self._busy = threading.Lock()

    def submit(
        self, runnable: Runnable, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool
    ) -> Run:
        """Fills `outputs`."""
        return self._submit(runnable, inputs, outputs, lambda it: it.run(inputs, outputs, timed))

    def submit_batch(
        self,
        runnable: Runnable,
        parts: Sequence[Sequence[Array]],
        outputs: Sequence[Array],
        timed: bool,
    ) -> Run:
        """`parts` has, for each input, the array of each call."""
        inputs = (array for arrays in parts for array in arrays)
        return self._submit(
            runnable, inputs, outputs, lambda it: it.run_batch(parts, outputs, timed)
        )

    def _submit(
        self,
        runnable: Runnable,
        inputs: Iterable[Array],
        outputs: Sequence[Array],
        run: Callable[[Execution], Timings],
    ) -> Run:
        with self._busy:
            began = bound = monotonic()
            execution = runnable.executions.get(self.context)
            if execution is None:
                execution = self._bind(runnable)
                bound = monotonic()
            timings = run(execution)
            if runnable.plan.in_fp32 and (execution.overflowed() or has_faint_image(inputs)):
                if self._shared and runnable.twin is None:
                    raise TwinWantedError(runnable)
                preparing, twin = monotonic(), runnable.plan_twin()
                again = twin.executions.get(self.context) or self._bind(twin)
                bound += monotonic() - preparing
                with keeping_sound_images(outputs):
                    timings = timings._replace(compute=timings.compute + run(again).compute)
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
