"""Picks the algorithm and variant for one problem, by cost model or by measurement."""

import threading
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.backend.device import Device
from convserve.engine.backend.resource import Budget
from convserve.engine.check.bench import CandidateBench
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.effort import EFFORTS, Allowance, covers
from convserve.engine.tune.search import Search
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve, Problem

_MOST_GAIN = 2.0  # of specialising, so an algorithm that is further behind is left out
_LARGEST_OTHER_BYTES = 16 << 20  # of a problem other than a convolution that is worth timing


class Tuner:
    """`stats` counts candidates as timed, failed, wrong or fatal. `host` pays for trial data."""

    def __init__(self, device: Device, cache: TuningCache, host: Budget | None = None) -> None:
        self.device = device
        self.cache = cache
        self.host = host or device.budget
        self.stats: Counter[str] = Counter()
        self._unsound: set[tuple[Problem, Candidate]] = set()
        self.turn = threading.RLock()  # two searches at once would spoil each other's timings
        self.ranked = lru_cache(maxsize=512)(self._ranked)
        self.specialised = lru_cache(maxsize=512)(self._specialised)

    def _by_cost(self, problem: Problem, found: Iterable[Candidate]) -> tuple[Choice, ...]:
        choices = (Choice(it, it.algorithm.cost(problem, it.variant, self.device)) for it in found)
        return tuple(sorted(choices, key=lambda choice: choice.seconds))

    def _ranked(self, problem: Problem, name: str | None) -> tuple[Choice, ...]:
        """The candidates, likeliest first."""
        return self._by_cost(problem, candidates(self.device, problem, name))

    def _specialised(self, problem: Problem) -> tuple[Choice, ...]:
        """The same with their refinements, where the device's cost model can rank those."""
        ranked = self.ranked(problem, None)
        if not self.device.specialises:
            return ranked
        hopeful = [it.candidate for it in ranked if it.seconds <= _MOST_GAIN * ranked[0].seconds]
        parents = {it.algorithm: it for it in reversed(hopeful)}.values()
        refined = [it for parent in parents for it in refinements(self.device, problem, parent)]
        return self._by_cost(problem, dict.fromkeys([*(it.candidate for it in ranked), *refined]))

    def modelled(self, problem: Problem, name: str | None = None) -> Choice | None:
        return next(iter(self.ranked(problem, name)), None)

    def untuned(self, problem: Problem, name: str | None) -> Choice | None:
        return self.first_sound(problem, self._contenders(problem, name))

    def _contenders(self, problem: Problem, name: str | None) -> tuple[Choice, ...]:
        """A pinned algorithm's bits must not depend on which shapes came first."""
        return self.ranked(problem, name) if name else self.specialised(problem)

    def first_sound(self, problem: Problem, ranked: Iterable[Choice]) -> Choice | None:
        """Among those that never killed a process."""
        key = self.device.fingerprint, problem
        return next(
            (it for it in ranked if not self.cache.was_fatal(*key, str(it.candidate))), None
        )

    def is_unsound(self, problem: Problem, candidate: Candidate) -> bool:
        """Whether a search of this process has dropped it."""
        return (problem, candidate) in self._unsound

    def named(self, problem: Problem, text: str) -> Candidate | None:
        """The candidate whose `str` this is."""
        variants = candidates(self.device, problem, text.partition(" ")[0])
        refined = (it for parent in variants for it in refinements(self.device, problem, parent))
        return next((it for kind in (variants, refined) for it in kind if str(it) == text), None)

    def stored(self, problem: Problem, name: str | None, level: str = "fast") -> Choice | None:
        """An earlier result of at least this effort."""
        record = self.cache.read(self.device.fingerprint, problem, name)
        if record is None or not covers(record["level"], level):
            return None
        candidate = self.named(problem, record["candidate"])
        return Choice(candidate, record["seconds"]) if candidate else None

    def tuned(
        self, task: Task, name: str | None, level: str, allowance: Allowance
    ) -> Choice | None:
        """The fastest candidate that is right, or None if none is.

        The earlier result, or else the cost model's pick, stays unless it loses a duel.
        """
        problem = task.problem
        with self.turn:
            if choice := self.stored(problem, name, level):
                return choice
            ranked = self._contenders(problem, name)
            incumbent = self.stored(problem, name) or self.untuned(problem, name)
            if incumbent is None:
                # Nothing is left to try, and a power cut can leave such a mark as well as a bug.
                return self.modelled(problem, name)
            if not isinstance(problem, Convolve) and problem.moved_bytes > _LARGEST_OTHER_BYTES:
                return incumbent
            bench = CandidateBench(self.device, problem, task.constants, host=self.host)
            search = Search(bench, self.cache, ranked, EFFORTS[level], allowance, self.stats)
            if name:
                search.pin_bits()
            choice = search.run(incumbent.candidate)
            self._unsound.update((problem, it) for it in search.dropped)
            if choice:
                record = {"level": level, "candidate": str(choice[0]), "seconds": choice.seconds}
                self.cache.write(record, self.device.fingerprint, problem, name)
            return choice
