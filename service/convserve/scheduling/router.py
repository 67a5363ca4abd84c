"""Chooses a device for each call, and moves the call if that device fails it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from time import monotonic

from convserve.checks import Array
from convserve.engine.devices import checked_device_name
from convserve.engine.run.call import Call
from convserve.errors import DeviceFault, Error, FailedPrecondition, ResourceExhausted
from convserve.scheduling.batching import Batcher
from convserve.scheduling.job import Job, Outcome, Placement, Terms
from convserve.scheduling.route import Route
from convserve.scheduling.station import Station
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
_MOST_PLANS_AHEAD = 4  # that no call waits for
# A loser is timed again this rarely, so that finding out costs about 0.5% of the time.
_STALE_RUNS, _STALE_SECONDS = 200, 5.0
_CHEAP_TRIAL_SECONDS = 0.25  # a longer run says enough the first time

Choice = tuple[Station, str]


class Router:
    """It belongs to the event loop."""

    def __init__(self, cpu: Station, batching: bool) -> None:
        self.cpu = cpu
        self.stations = [cpu]
        self.notes: Sequence[str] = ()  # on why there is no GPU
        self.surveyed = asyncio.Event()  # set once `stations` is complete
        self.decisions: Counter[tuple[str, str]] = Counter()
        self._accelerators: list[Station] = []
        self.batcher = Batcher() if batching else None
        self._tasks = Tasks()

    def add(self, station: Station) -> None:
        self.stations.append(station)
        if station.routed:
            self._accelerators.append(station)
            self._tasks.start(station.open())

    def close(self) -> None:
        self._tasks.cancel()
        if self.batcher:
            self.batcher.close()
        for station in self.stations:
            station.close()

    async def named(self, device: str) -> Station:
        if checked_device_name(device) == "cpu":
            return self.cpu
        await self.surveyed.wait()
        for station in self.stations[1:]:
            if device in ("opencl", station.name):
                return station
        present = ", ".join(station.name for station in self.stations)
        why = " ".join([f"this server has {present}.", *self.notes])
        raise FailedPrecondition(f"device {device} is not available: {why}")

    async def allowed(self, policy: str, device: str) -> list[Station]:
        """Every device that a call might run on."""
        if device != "auto" or policy not in _FREE_POLICIES:
            return [await self.named(policy if device == "auto" else device)]
        await self.surveyed.wait()
        return [self.cpu, *(it for it in self._accelerators if it.outage is None)]

    async def place(self, route: Route, station: Station) -> Placement:
        while (placement := route.placements.get(station)) is None:
            # Shielded, since other calls wait for the same Plan.
            await asyncio.shield(self._start_planning(route, station))
        return placement

    async def choose(self, route: Route, device: str) -> Choice:
        """A device on which the route has a Plan."""
        if device != "auto":
            station, reason = await self.named(device), "requested"
        elif route.options.policy not in _FREE_POLICIES:
            station, reason = await self.named(route.options.policy), "policy"
        elif not self._accelerators:
            station, reason = self.cpu, "only"
        else:
            return await self._choose_freely(route)
        if station not in route.placements:
            await self.place(route, station)
        return station, reason

    async def run(
        self,
        route: Route,
        choice: Choice,
        call: Call,
        outputs: Sequence[Array],
        terms: Terms,
    ) -> Outcome:
        station, reason = choice
        try:
            lone = route.placements.get(station) or await self.place(route, station)
            self.decisions[station.name, reason] += 1
            now = due = monotonic()
            batcher = self.batcher if route.batchable else None
            if batcher and (route.options.batch_delay or (lone.in_flight > 1 and lone.settled)):
                due = now + min(batcher.prepare(route, station, lone), (terms.deadline - now) / 2)
            job = Job(route.flow, lone, call.arrays, outputs, terms, now, due, call.mappings)
            outcome = await lone.pool.run(job)
        except (DeviceFault, ResourceExhausted) as error:
            if station is self.cpu or reason in ("requested", "policy"):
                raise
            if isinstance(error, ResourceExhausted):  # each try evicts the device's other Plans
                route.avoid_until[station] = monotonic() + _AVOID_SECONDS
            return await self.run(route, (self.cpu, "fallback"), call, outputs, terms)
        if batcher and outcome.leads and outcome.placement is not lone:
            batcher.review(station, lone, outcome.placement)
        return outcome

    async def _choose_freely(self, route: Route) -> Choice:
        now = monotonic()
        sound = (it for it in self._accelerators if it.outage is None)
        usable = [it for it in sound if route.avoid_until.get(it, 0.0) <= now]
        ready = [it for it in usable if it in route.placements]
        for station in usable:
            if station not in ready and station.planning < _MOST_PLANS_AHEAD:
                self._start_planning(route, station)
        if not ready:
            return await self._first_ready(route, usable)
        if route.options.policy == "prefer-gpu":
            return _soonest([route.placements[it] for it in ready], ready), "prefer_gpu"
        if self.cpu in route.placements:
            ready.insert(0, self.cpu)
        elif route.avoid_until.get(self.cpu, 0.0) <= now:
            self._start_planning(route, self.cpu)
        placements = [route.placements[it] for it in ready]
        for station, placement in zip(ready, placements, strict=True):
            if not placement.in_flight and _in_doubt(placement, now):
                return station, "exploring"
        return _soonest(placements, ready), "fastest"

    async def _first_ready(self, route: Route, usable: list[Station]) -> Choice:
        """The CPU, which needs no compiler, unless it cannot take the call."""
        try:
            await self.place(route, self.cpu)
        except Error:
            if not usable:
                raise
            await self.place(route, usable[0])
            return usable[0], "only"
        return self.cpu, "warming" if usable else "fallback"

    def _start_planning(self, route: Route, station: Station) -> asyncio.Task[None]:
        if station not in route.planning:
            route.planning[station] = self._tasks.start(self._plan(route, station))
        return route.planning[station]

    async def _plan(self, route: Route, station: Station) -> None:
        was_up = station.outage is None
        try:
            route.placements.setdefault(station, await station.place(route.graph, route.algorithm))
        except Exception:
            if was_up:
                route.avoid_until[station] = monotonic() + _AVOID_SECONDS
            raise
        finally:
            del route.planning[station]


def _in_doubt(placement: Placement, now: float) -> bool:
    """Whether its time is too little known, or too old, to judge it by."""
    last_run = max(it.last_run for it in (placement, *placement.batches))
    stale = now - last_run > max(_STALE_SECONDS, _STALE_RUNS * placement.seconds)
    return stale or (not placement.settled and placement.compute_seconds < _CHEAP_TRIAL_SECONDS)


def _soonest(placements: list[Placement], stations: list[Station]) -> Station:
    finishes = [it.pool.backlog + it.seconds for it in placements]
    return stations[finishes.index(min(finishes))]
