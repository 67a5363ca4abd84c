"""Chooses a device for each call, and moves the call if that device fails it."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Sequence
from time import monotonic

import numpy as np

from convserve.checks import Array
from convserve.engine.devices import checked_device_name
from convserve.engine.run.call import Call
from convserve.errors import DeviceFault, Error, FailedPrecondition, ResourceExhausted
from convserve.scheduling.batching.batcher import Batcher
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.queue.job import Job, Outcome, Terms
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import Planning, ShapedLayer
from convserve.scheduling.tasks import Tasks

REASONS = (
    "requested",
    "policy",
    "only",
    "fastest",
    "prefer_gpu",
    "exploring",
    "warming",
    "fallback",
)
_FREE_POLICIES = ("fastest", "prefer-gpu")
_AVOID_SECONDS = 60.0
_MOST_PLANS_AHEAD = 4  # Plans being made for one device while their calls run on another
# The slower device gets a call this rarely, so that keeping its time fresh costs about 0.5%.
_STALE_RUNS, _STALE_SECONDS = 200, 5.0
_CHEAP_TRIAL_SECONDS = 0.25  # a run longer than this is judged by its first timing

Choice = tuple[DeviceSupervisor, str]


class Dispatcher:
    """It belongs to the event loop."""

    def __init__(self, cpu: DeviceSupervisor, batching: bool) -> None:
        self.cpu = cpu
        self.supervisors = [cpu]
        self.notes: Sequence[str] = ()  # on why there is no GPU
        self.listed = asyncio.Event()  # set once `supervisors` is complete
        self.decisions: Counter[tuple[str, str]] = Counter()
        self._accelerators: list[DeviceSupervisor] = []
        self.batcher = Batcher() if batching else None
        self._finishing: set[Hashable] = set()  # flows with a Plan being made for nobody
        self._tasks = Tasks()

    def add(self, supervisor: DeviceSupervisor) -> None:
        self.supervisors.append(supervisor)
        if supervisor.in_rotation:
            self._accelerators.append(supervisor)
            self._tasks.start(supervisor.open())

    def close(self) -> None:
        self._tasks.cancel()
        if self.batcher:
            self.batcher.close()
        for supervisor in self.supervisors:
            supervisor.close()

    async def named(self, device: str) -> DeviceSupervisor:
        if checked_device_name(device) == "cpu":
            return self.cpu
        await self.listed.wait()
        for supervisor in self.supervisors[1:]:
            if device in ("opencl", supervisor.name):
                return supervisor
        present = ", ".join(supervisor.name for supervisor in self.supervisors)
        why = " ".join([f"this server has {present}.", *self.notes])
        raise FailedPrecondition(f"device {device} is not available: {why}")

    async def allowed(self, policy: str, device: str) -> list[DeviceSupervisor]:
        """Every device that a call might run on."""
        if device != "auto" or policy not in _FREE_POLICIES:
            return [await self.named(policy if device == "auto" else device)]
        await self.listed.wait()
        return [self.cpu, *(it for it in self._accelerators if it.outage is None)]

    async def place(self, shaped: ShapedLayer, supervisor: DeviceSupervisor) -> Placement:
        while (placement := shaped.placements.get(supervisor)) is None:
            planning = self._start_planning(shaped, supervisor)
            planning.waiters += 1
            try:
                await asyncio.wait([planning.task])
            finally:
                planning.waiters -= 1
                if not (planning.waiters or planning.ahead or planning.task.done()):
                    self._abandon(shaped, planning)
            if not planning.task.cancelled():
                planning.task.result()
        return placement

    async def choose(self, shaped: ShapedLayer, device: str) -> Choice:
        """A device on which the layer has a Plan."""
        if device != "auto":
            supervisor, reason = await self.named(device), "requested"
        elif shaped.options.policy not in _FREE_POLICIES:
            supervisor, reason = await self.named(shaped.options.policy), "policy"
        elif not self._accelerators:
            supervisor, reason = self.cpu, "only"
        else:
            return await self._choose_freely(shaped)
        if supervisor not in shaped.placements:
            await self.place(shaped, supervisor)
        return supervisor, reason

    async def run(
        self,
        shaped: ShapedLayer,
        choice: Choice,
        call: Call,
        outputs: list[Array],
        terms: Terms,
    ) -> Outcome:
        """After a fault, `outputs` may hold other arrays than it was given."""
        supervisor, reason = choice
        try:
            lone = shaped.placements.get(supervisor) or await self.place(shaped, supervisor)
            self.decisions[supervisor.name, reason] += 1
            now = due = monotonic()
            batcher = self.batcher if shaped.batchable else None
            if batcher and (shaped.options.batch_delay or (lone.in_flight > 1 and lone.settled)):
                due = now + min(
                    batcher.prepare(shaped, supervisor, lone), (terms.deadline - now) / 2
                )
            job = Job(shaped.flow, lone, call.arrays, (*outputs,), terms, now, due)
            outcome = await supervisor.executor_for(lone).run(job)
        except (DeviceFault, ResourceExhausted) as error:
            if supervisor is self.cpu or reason in ("requested", "policy"):
                raise
            if isinstance(error, ResourceExhausted):  # each try evicts the device's other Plans
                shaped.avoid_until[supervisor] = monotonic() + _AVOID_SECONDS
            if not terms.shared:  # a hung driver may yet write to these
                outputs[:] = map(np.empty_like, outputs)
            return await self.run(shaped, (self.cpu, "fallback"), call, outputs, terms)
        if batcher and outcome.leads and outcome.placement is not lone:
            batcher.review(supervisor, lone, outcome.placement)
        return outcome

    async def _choose_freely(self, shaped: ShapedLayer) -> Choice:
        now = monotonic()
        sound = (it for it in self._accelerators if it.outage is None)
        usable = [it for it in sound if shaped.avoid_until.get(it, 0.0) <= now]
        ready = [it for it in usable if it in shaped.placements]
        for supervisor in usable:
            if supervisor not in ready and supervisor.planning < _MOST_PLANS_AHEAD:
                self._start_planning(shaped, supervisor, ahead=True)
        if not ready:
            return await self._first_ready(shaped, usable)
        if shaped.options.policy == "prefer-gpu":
            return _soonest([shaped.placements[it] for it in ready], ready), "prefer_gpu"
        if self.cpu in shaped.placements:
            ready.insert(0, self.cpu)
        elif shaped.avoid_until.get(self.cpu, 0.0) <= now:
            self._start_planning(shaped, self.cpu, ahead=True)
        placements = [shaped.placements[it] for it in ready]
        for supervisor, placement in zip(ready, placements, strict=True):
            if not placement.in_flight and _in_doubt(placement, now):
                return supervisor, "exploring"
        return _soonest(placements, ready), "fastest"

    async def _first_ready(self, shaped: ShapedLayer, usable: list[DeviceSupervisor]) -> Choice:
        """The CPU, which needs no compiler, unless it cannot take the call."""
        try:
            await self.place(shaped, self.cpu)
        except Error:
            if not usable:
                raise
            await self.place(shaped, usable[0])
            return usable[0], "only"
        return self.cpu, "warming" if usable else "fallback"

    def _start_planning(
        self, shaped: ShapedLayer, supervisor: DeviceSupervisor, ahead: bool = False
    ) -> Planning:
        if supervisor not in shaped.planning:
            task = self._tasks.start(self._plan(shaped, supervisor))
            task.add_done_callback(lambda _: shaped.planning.pop(supervisor))
            shaped.planning[supervisor] = Planning(task, ahead=ahead)
        return shaped.planning[supervisor]

    def _abandon(self, shaped: ShapedLayer, planning: Planning) -> None:
        """Stops a Plan that nobody waits for, unless its shape has been asked for before.

        Otherwise a caller whose timeout is shorter than the planning would never be served.
        Each flow has one such Plan at a time.
        """
        flow = shaped.flow
        if shaped.abandoned and flow not in self._finishing and not planning.task.cancelling():
            planning.ahead = True
            self._finishing.add(flow)
            planning.task.add_done_callback(lambda _: self._finishing.remove(flow))
        else:
            shaped.abandoned = True
            planning.task.cancel()

    async def _plan(self, shaped: ShapedLayer, supervisor: DeviceSupervisor) -> None:
        was_up = supervisor.outage is None
        try:
            shaped.placements.setdefault(
                supervisor, await supervisor.place(shaped.flow, shaped.graph, shaped.algorithm)
            )
        except Exception:
            if was_up:
                shaped.avoid_until[supervisor] = monotonic() + _AVOID_SECONDS
            raise


def _in_doubt(placement: Placement, now: float) -> bool:
    """Whether its time is too little known, or too old, to judge it by."""
    last_run = max(it.last_run for it in (placement, *placement.batches))
    stale = now - last_run > max(_STALE_SECONDS, _STALE_RUNS * placement.seconds)
    return stale or (not placement.settled and placement.compute_seconds < _CHEAP_TRIAL_SECONDS)


def _soonest(placements: list[Placement], supervisors: list[DeviceSupervisor]) -> DeviceSupervisor:
    finishes = [
        supervisor.backlog + placement.seconds
        for supervisor, placement in zip(supervisors, placements, strict=True)
    ]
    return supervisors[finishes.index(min(finishes))]
