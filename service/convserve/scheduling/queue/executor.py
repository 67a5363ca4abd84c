"""One device's workers and their queue."""

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from convserve.engine.backend.device import Device
from convserve.engine.run.worker import Run, TwinWantedError, Worker
from convserve.errors import DeadlineExceeded, DeviceFault, Error, ResourceExhausted
from convserve.scheduling.devices.watchdog import COMPILER_TIMEOUTS, Watchdog
from convserve.scheduling.queue.fair_queue import FairQueue
from convserve.scheduling.queue.job import Job, Outcome
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.queue.staging import deliver, run_staged
from convserve.scheduling.tasks import settle, tell
from convserve.scheduling.time_slices import take_usual_slices

# Handing a job to a thread and back takes about this long, so shorter ones run on the loop.
INLINE_SECONDS = 150e-6
INLINE_SECONDS_ALONE = 5e-3  # when nothing else is likely to want the loop meanwhile
# A run may take this many times its usual time, plus the timeout, before it counts as hung.
_HUNG_FACTOR = 20
# Timing a GPU's kernels makes each launch several times dearer, so the metrics take a sample.
_TIMED_EVERY = 32


class Executor:
    """Its public methods belong to the event loop, but for `trim`. Once closed it stays closed.

    Creating it calls the driver, so that belongs on another thread.
    """

    def __init__(
        self,
        device: Device,
        workers: int,
        workers_each: int,
        timed: bool,
        watchdog: Watchdog,
        on_fault: Callable[[Error], None],
    ) -> None:
        self.device = device
        self.name = device.info.name
        self.backlog = 0.0  # expected seconds of what is queued or running
        self.tuning = False
        self._timed = timed  # every run's kernels, and not only where a caller asks
        self._watchdog = watchdog
        self._on_fault = on_fault
        self._jobs: set[Job] = set()
        self._closed: str | None = None
        self._queue = FairQueue(most_running=workers_each)
        self._serving: dict[Worker, list[Job]] = {}
        self._lock = threading.Lock()  # for the queue, the sleepers and the runs in progress
        self._delivering = threading.Lock()  # so that no delivery outlasts `close`
        self._sleepers: list[threading.Lock] = []
        self._workers = [Worker(device, shared=True) for _ in range(workers)]
        self._inline = Worker(device, shared=True) if self.name == "cpu" else None

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for worker in self._workers:
            name = f"convserve-{self.name}"
            threading.Thread(target=self._work, args=(worker,), name=name, daemon=True).start()
        self._workers += [self._inline] if self._inline else []

    @property
    def executions(self) -> int:
        return sum(len(worker.executions) for worker in self._workers)

    def waiting(self) -> list[Job]:
        with self._lock:
            return self._queue.jobs()

    def trim(self) -> bool:
        """Frees one idle worker's scratch memory, if any has some."""
        return any(worker.trim() for worker in self._workers)

    async def run(self, job: Job) -> Outcome:
        """When this ends, even by cancellation, no live worker still holds the job's arrays."""
        while True:
            try:
                return await self._attempt(job)
            except TwinWantedError as wanted:
                plan = wanted.runnable.plan_twin
            await self._watchdog.call(plan, COMPILER_TIMEOUTS * self._watchdog.timeout)

    async def _attempt(self, job: Job) -> Outcome:
        if self._closed is not None:
            raise DeviceFault(self._closed)
        placement = job.placement
        limit = INLINE_SECONDS_ALONE if job.terms.alone else INLINE_SECONDS
        quick = placement.compute_seconds < limit and placement.settled
        due = job.due <= job.submitted < job.terms.deadline
        # Beside other work only the briefest run inline, for they alone never wait for cores.
        brief = placement.compute_seconds < INLINE_SECONDS and not placement.in_flight
        if quick and due and self._inline and (brief or not (self._jobs or self.tuning)):
            run = self._inline.submit(
                placement, job.inputs, job.outputs, self._timed or job.terms.timed
            )
            placement.observe(run.seconds, run.timings)
            return Outcome(placement, run, True)
        job.waiter = self._loop.create_future()
        job.cost = placement.seconds
        self.backlog += job.cost
        placement.in_flight += 1
        self._jobs.add(job)
        with self._lock:
            self._queue.put(job)
            self._wake_one()
        try:
            return await job.waiter
        except asyncio.CancelledError:
            await self._withdraw(job)
            raise

    def close(self, why: str) -> None:
        """Fails every job with DeviceFault. A worker ends when its driver lets it."""
        with self._delivering, self._lock:
            self._closed = why
            for worker in self._serving:
                worker.context.interrupt(True)
            for job in self._queue.jobs():
                self._queue.remove(job)
            while self._sleepers:
                self._wake_one()
        for job in list(self._jobs):
            self._end(job, DeviceFault(why))

    async def _withdraw(self, job: Job) -> None:
        with self._lock:
            job.wanted = False
            removed = self._queue.remove(job)
            for worker, jobs in self._serving.items():
                if not any(it.wanted for it in jobs):
                    worker.context.interrupt(True)
        if removed:
            self._end(job, None)
        while job.waiter is not None:
            job.waiter = self._loop.create_future()
            with suppress(asyncio.CancelledError, Exception):
                await job.waiter

    def _end(self, job: Job, result: Outcome | Exception | None) -> None:
        waiter, job.waiter = job.waiter, None
        if waiter is None:
            return
        self._jobs.remove(job)
        self.backlog = self.backlog - job.cost if self._jobs else 0.0
        job.placement.in_flight -= 1
        settle(waiter, result)

    def _completed(self, placement: Placement, jobs: list[Job], run: Run, share: float) -> None:
        if any(job.wanted for job in jobs):  # else it was cut short
            placement.observe(run.seconds, run.timings, share)
        for job in jobs:
            self._end(job, Outcome(placement, run, job is jobs[0]))

    def _failed(self, jobs: list[Job], error: Exception) -> None:
        for job in jobs:
            self._end(job, error)
        if isinstance(error, DeviceFault) and self._closed is None:
            self._on_fault(error)

    # The rest runs on the workers' threads.

    def _wake_one(self) -> None:
        """Wakes the worker that slept last, since its arena is the likeliest to be in cache."""
        if self._sleepers:
            self._sleepers.pop().release()

    def _work(self, worker: Worker) -> None:
        take_usual_slices()
        wakeup = threading.Lock()
        wakeup.acquire()
        while self._closed is None:
            self._step(worker, wakeup)

    def _step(self, worker: Worker, wakeup: threading.Lock) -> None:
        """A function of its own, so that a sleeping worker holds no Plan."""
        with self._lock:
            now = monotonic()
            taken = self._queue.take(now)
            if taken is None:
                if self._closed is not None:
                    return
                wait = self._queue.next_due() - now
                self._sleepers.append(wakeup)
            else:
                self._serving[worker] = taken[1]
                if self._queue.next_due() < math.inf:
                    self._wake_one()
        if taken is not None:
            self._serve(worker, *taken)
        elif not wakeup.acquire(timeout=-1 if wait == math.inf else max(wait, 0.0)):
            with self._lock:
                if not wakeup.acquire(blocking=False):
                    self._sleepers.remove(wakeup)

    def _serve(self, worker: Worker, placement: Placement, jobs: list[Job]) -> None:
        now = monotonic()
        live = [job for job in jobs if job.terms.deadline > now]
        if late := [job for job in jobs if job.terms.deadline <= now]:
            error = DeadlineExceeded("the call's deadline passed while it was queued.")
            tell(self._loop, self._failed, late, error)
        try:
            if len(live) < placement.calls or not self._run(worker, placement, live):
                for job in live:
                    self._run(worker, job.placement, [job])
        finally:
            with self._lock:
                del self._serving[worker]
                worker.context.interrupt(False)
                self._queue.finished(jobs[0].flow)

    def _run(self, worker: Worker, placement: Placement, jobs: list[Job]) -> bool:
        """False if a batch found no memory, which its calls may still find one by one."""
        self._watchdog.expect(_HUNG_FACTOR * placement.seconds + self.backlog)
        overlapping = len(self._serving)
        try:
            run = self._submit(worker, placement, jobs)
        except Exception as error:
            if placement.calls > 1 and isinstance(error, ResourceExhausted | MemoryError):
                return False
            tell(self._loop, self._failed, jobs, error)
        else:
            # Runs that overlap share the device, so each is charged its share.
            share = 2 / (overlapping + len(self._serving))
            tell(self._loop, self._completed, placement, jobs, run, share)
        finally:
            self._watchdog.relax()
        return True

    def _submit(self, worker: Worker, placement: Placement, jobs: list[Job]) -> Run:
        first = jobs[0]
        sampled = self.name == "cpu" or placement.runs % _TIMED_EVERY == 0
        timed = (
            (self._timed and sampled)
            or not placement.settled
            or any(job.terms.timed for job in jobs)
        )
        # A driver that hangs may wake after the call has ended, so it never gets a caller's memory.
        if placement.calls == 1 and (self.name == "cpu" or not first.terms.shared):
            return worker.submit(placement, first.inputs, first.outputs, timed)
        plan, budget = placement.plan, self.device.budget
        # A lone call's copies were reserved when it was admitted.
        nbytes = sum(it.nbytes for it in (*plan.inputs, *plan.outputs)) if len(jobs) > 1 else 0
        budget.reserve(nbytes)
        try:
            run, outputs = run_staged(worker, placement, jobs, timed)
            with self._delivering:
                if self._closed is None:
                    deliver(outputs, jobs)
            return run
        finally:
            budget.release(nbytes)
