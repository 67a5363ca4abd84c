"""Picks the algorithm and variant for one problem, by cost model or by measurement."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.backend.device import Device
from convserve.engine.check.bench import CandidateBench
from convserve.engine.tune.cache import Record, TuningCache
from convserve.errors import DeviceFault, ResourceExhausted
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve, Problem

T = TypeVar("T")
_log = logging.getLogger(__name__)


class Effort(NamedTuple):
    algorithms: int | None  # how many of the likeliest to time; None for all
    variants: int | None  # of each
    refined: int  # how many of the fastest have their refinements timed
    seconds: float  # for one problem, after which no new candidate is started


EFFORTS = {"fast": Effort(3, 3, 1, 3.0), "full": Effort(None, None, 3, 40.0)}
_FINALISTS, _FINAL_ROUNDS = 4, 3
_CLOSE = 1.25  # a first timing can be off by this much on a busy box
_WITHIN_REACH = 1.7  # compiling sizes in can gain this much on a GPU
_BUILD_BATCH = 16
_SECOND_CHANCES = 2


class Tuner:
    """`stats` counts candidates as timed, failed, wrong or fatal."""

    def __init__(self, device: Device, cache: TuningCache) -> None:
        self.device = device
        self.cache = cache
        self.stats: Counter[str] = Counter()
        self._turn = threading.Lock()  # two searches at once would spoil each other's timings
        self.ranked = lru_cache(maxsize=512)(self._ranked)

    def _ranked(self, problem: Problem, name: str | None) -> tuple[Choice, ...]:
        """The candidates, likeliest first."""
        choices = (
            Choice(it, it.algorithm.cost(problem, it.variant, self.device))
            for it in candidates(self.device, problem, name)
        )
        return tuple(sorted(choices, key=lambda choice: choice.seconds))

    def modelled(self, problem: Problem, name: str | None = None) -> Choice | None:
        return next(iter(self.ranked(problem, name)), None)

    def was_fatal(self, problem: Problem, attempt: object) -> bool:
        return self.cache.was_fatal(self.device.fingerprint, problem, str(attempt))

    def likeliest_sound(self, problem: Problem, name: str | None) -> Choice | None:
        """The cost model's pick among those that never killed a process."""
        ranked = self.ranked(problem, name)
        return next((it for it in ranked if not self.was_fatal(problem, it.candidate)), None)

    def stored(self, problem: Problem, name: str | None, level: str = "fast") -> Choice | None:
        """An earlier result of at least this effort."""
        record = self.cache.read(self.device.fingerprint, problem, name)
        if record is None or record.level not in (level, "full"):
            return None
        for parent in candidates(self.device, problem, record.algorithm):
            if str(parent) == record.refined_from:
                for candidate in (parent, *refinements(self.device, problem, parent)):
                    if str(candidate) == record.candidate:
                        return Choice(candidate, record.seconds)
        return None

    def tuned(self, task: Task, name: str | None, level: str) -> Choice | None:
        """The fastest candidate that is right, or None if none is."""
        with self._turn:
            if choice := self.stored(task.problem, name, level):
                return choice
            if self.likeliest_sound(task.problem, name) is None:
                # Nothing is left to try, and a power cut can leave such a mark as well as a bug.
                return self.modelled(task.problem, name)
            search = _Search(self, task, name, EFFORTS[level])
            choice = search.run()
            if choice:
                best, seconds = choice
                parent = search.parents.get(best, best)
                record = Record(level, best.algorithm.name, str(best), str(parent), seconds)
                self.cache.write(record, self.device.fingerprint, task.problem, name)
            return choice


class _Search:
    def __init__(self, tuner: Tuner, task: Task, name: str | None, effort: Effort) -> None:
        self._tuner, self._device, self._problem = tuner, tuner.device, task.problem
        self._effort = effort
        ranked, doubt = tuner.ranked(task.problem, name), tuner.device.model_error
        self._ranked = [it.candidate for it in ranked]
        self._hopeful = [it.candidate for it in ranked if it.seconds / doubt <= ranked[0].seconds]
        self._pinned = name is not None
        self._bench = CandidateBench(tuner.device, task.problem, task.constants)
        self._deadline = time.monotonic() + effort.seconds
        self._seconds: dict[Candidate, float] = {}
        self._tried: set[Candidate] = set()
        self._bits: bytes | None = None
        self._shortage = ""
        self.parents: dict[Candidate, Candidate] = {}

    def run(self) -> Choice | None:
        if self._pinned:
            self._pin_bits()
        self._time_all(self._likeliest())
        for parent in self._worth_refining():
            neighbours = refinements(self._device, self._problem, parent)
            self.parents.update((it, parent) for it in neighbours if it not in self._ranked)
            self._time_all(neighbours)
        for _ in range(_FINAL_ROUNDS):
            finalists = self._close_to_best()[:_FINALISTS]
            for candidate in finalists if len(finalists) > 1 else ():
                self._time(candidate)
        # Checking costs more than timing, so only a would-be winner is checked.
        while True:
            for candidate in sorted(self._seconds, key=self._seconds.__getitem__):
                if self._is_right(candidate):
                    return Choice(candidate, self._seconds[candidate])
            self._seconds.clear()
            if not (rest := [it for it in self._ranked if it not in self._tried]):
                if self._shortage:
                    raise ResourceExhausted(self._shortage)
                return None
            self._time_all(rest)

    def _pin_bits(self) -> None:
        """A pinned algorithm gives the same bits each time, so tuning may not change them."""
        if any(map(self._is_right, self._ranked)):
            self._bits = self._bench.output.tobytes()

    def _likeliest(self) -> list[Candidate]:
        """Each algorithm's best first, so that a search cut short has still seen them all."""
        by_algorithm: dict[str, list[Candidate]] = {}
        for candidate in self._hopeful:
            by_algorithm.setdefault(candidate.algorithm.name, []).append(candidate)
        families = list(by_algorithm.values())[: self._effort.algorithms]
        rest = {it for family in families for it in family[1 : self._effort.variants]}
        return [family[0] for family in families] + [it for it in self._ranked if it in rest]

    def _close_to_best(self) -> list[Candidate]:
        order = sorted(self._seconds, key=self._seconds.__getitem__)
        return [it for it in order if self._seconds[it] <= _CLOSE * self._seconds[order[0]]]

    def _worth_refining(self) -> list[Candidate]:
        """The fastest few and, at full effort, the best of each algorithm that could catch up."""
        parents = self._close_to_best()[: self._effort.refined]
        if self._effort.algorithms is None:
            order = sorted(self._seconds, key=self._seconds.__getitem__)
            for it in order:
                refined = any(it.algorithm is parent.algorithm for parent in parents)
                if not refined and self._seconds[it] <= _WITHIN_REACH * self._seconds[order[0]]:
                    parents.append(it)
        return parents

    def _time_all(self, wanted: Sequence[Candidate]) -> None:
        fresh = [it for it in dict.fromkeys(wanted) if it not in self._tried]
        for position, candidate in enumerate(fresh):
            if self._seconds and time.monotonic() > self._deadline:
                return
            if position % _BUILD_BATCH == 0:
                self._build_together(fresh[position : position + _BUILD_BATCH])
            self._tried.add(candidate)
            if self._time(candidate):
                self._tuner.stats["timed"] += 1
        if self._device.info.is_gpu:
            self._time_losers_again(fresh)

    def _time_losers_again(self, timed: Sequence[Candidate]) -> None:
        """Other work on a GPU can make a timing ten times too long; beside a build it is cheap."""
        for _ in range(_SECOND_CHANCES):
            leaders = self._close_to_best()
            for candidate in timed:
                lost = candidate in self._seconds and candidate not in leaders
                if lost and time.monotonic() < self._deadline:
                    self._time(candidate)

    def _build_together(self, batch: Sequence[Candidate]) -> None:
        """Lets the device build in parallel. A failure shows again when its candidate is tried."""
        problem, device = self._problem, self._device
        if self._tuner.was_fatal(problem, "building"):
            return
        sound = (it for it in batch if not self._tuner.was_fatal(problem, it))
        recipes = [it.algorithm.plan(problem, it.variant, device) for it in sound]
        with (
            self._tuner.cache.attempt(device.fingerprint, problem, "building"),
            suppress(DeviceFault),
        ):
            device.compile([launch for recipe in recipes for launch in recipe.launches])

    def _time(self, candidate: Candidate) -> bool:
        cutoff = _CLOSE * min(self._seconds.values(), default=math.inf)

        def measure() -> float:
            seconds = self._bench.time(candidate, cutoff=cutoff)
            resource = self._bench.bind(candidate).plan.steps[0].resource
            if resource and isinstance(self._problem, Convolve) and self._problem.cold_weights:
                seconds += resource.nbytes * self._device.cold_byte_seconds
            return seconds

        earlier = self._seconds.pop(candidate, math.inf)
        if (seconds := self._guarded(candidate, measure)) is not None:
            self._seconds[candidate] = min(earlier, seconds)
        return seconds is not None

    def _is_right(self, candidate: Candidate) -> bool:
        verdict = self._guarded(candidate, lambda: self._bench.check(candidate))
        if verdict is None:
            return False
        if not verdict.passed:
            self._drop(candidate, "wrong", f"error {verdict.error:.3g}")
        return verdict.passed and (self._bits is None or self._bits == self._bench.output.tobytes())

    def _guarded(self, candidate: Candidate, action: Callable[[], T]) -> T | None:
        if self._tuner.was_fatal(self._problem, candidate):
            self._drop(candidate, "fatal", "a process hung or died trying it")
            return None
        key = self._device.fingerprint, self._problem, str(candidate)
        try:
            with self._tuner.cache.attempt(*key, durable=self._device.info.is_gpu):
                return action()
        except (DeviceFault, ResourceExhausted) as error:
            if isinstance(error, ResourceExhausted):
                self._shortage = error.message
            self._drop(candidate, "failed", error.message)
            return None

    def _drop(self, candidate: Candidate, outcome: str, why: str) -> None:
        self._tuner.stats[outcome] += 1
        level = logging.WARNING if outcome == "wrong" else logging.INFO
        _log.log(level, "dropped %s on %s: %.500s", candidate, self._device.info.name, why)
