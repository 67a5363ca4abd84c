"""Times one problem's candidates, and finds the fastest that is right."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.candidates import refinements
from convserve.engine.check.bench import CandidateBench
from convserve.engine.check.stopwatch import Stopwatch
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.duel import beats
from convserve.engine.tune.effort import Allowance, Effort
from convserve.errors import DeviceFault, ResourceExhausted

T = TypeVar("T")
_log = logging.getLogger(__name__)

_CLOSE = 1.25  # a timing can be off by this much on a busy box
# A round times again whatever is within its margin of the best. Other work on a GPU can make a
# timing ten times too long, and beside a build another costs little.
_CPU_MARGINS, _GPU_MARGINS = (2.0, _CLOSE, _CLOSE), (math.inf, _CLOSE, _CLOSE)
_KEPT = 3  # of the fastest candidates stay bound, each with its packed weights
_WITHIN_REACH = 1.7  # compiling sizes in can gain this much on a GPU
_BUILD_BATCH = 16
_SHORT_SECONDS = 2e-3
_CLOSING_SHARE = 0.25  # of the time, left for the check and the duel
_CLOSING_RUNS = 8  # which take at least this many runs


class Search:
    """`ranked` has the likeliest first. `stats` counts candidates by outcome."""

    def __init__(
        self,
        bench: CandidateBench,
        cache: TuningCache,
        ranked: Sequence[Choice],
        effort: Effort,
        allowance: Allowance,
        stats: Counter[str],
    ) -> None:
        self._bench, self._device, self._problem = bench, bench.device, bench.problem
        self._cache, self._effort, self._allowance, self._stats = cache, effort, allowance, stats
        self._key = self._device.fingerprint, self._problem
        self._ranked = [it.candidate for it in ranked]
        doubt = min(
            self._device.model_error, effort.doubt if self._device.specialises else math.inf
        )
        self._hopeful = [it.candidate for it in ranked if it.seconds / doubt <= ranked[0].seconds]
        # A slow compiler can use up the time, and what it has built should not go to waste.
        self._cheap_once_built = self._device.info.is_gpu and ranked[0].seconds < _SHORT_SECONDS
        self._seconds: dict[Candidate, float] = {}
        self._stopwatches: dict[Candidate, Stopwatch] = {}
        self._tried: set[Candidate] = set()
        self._bits: bytes | None = None
        self._shortage = ""
        self.dropped: set[Candidate] = set()

    def pin_bits(self) -> None:
        """A pinned algorithm gives the same bits each time, so tuning may not change them."""
        if any(map(self._is_right, self._ranked)):
            self._bits = self._output_digest()

    def run(self, incumbent: Candidate) -> Choice | None:
        self._race([incumbent, *self._likeliest()])
        # A device that specialises has ranked its refinements with the rest.
        if self._effort.algorithms is None or not self._device.specialises:
            for parent in self._worth_refining():
                self._race(refinements(self._device, self._problem, parent))
        winner = self._fastest_right()
        if winner is None:
            return None
        # It is checked even if it loses here, since its Plan as a whole may yet win.
        contested = winner != incumbent and incumbent in self._seconds and self._is_right(incumbent)
        if contested and not self._beats(winner, incumbent):
            winner = incumbent
        return Choice(winner, self._seconds[winner]) if winner in self._seconds else None

    def _likeliest(self) -> list[Candidate]:
        """Each kernel's best first, so that a search cut short has still seen them all."""
        by_kernel: dict[object, list[Candidate]] = {}
        for it in self._hopeful:  # an algorithm has a kind of variant for each of its kernels
            by_kernel.setdefault((it.algorithm.name, type(it.variant)), []).append(it)
        families = list(by_kernel.values())[: self._effort.algorithms]
        rest = {it for family in families for it in family[1 : self._effort.variants]}
        return [family[0] for family in families] + [it for it in self._ranked if it in rest]

    def _within(self, margin: float) -> list[Candidate]:
        """Fastest first."""
        order = sorted(self._seconds, key=self._seconds.__getitem__)
        return [it for it in order if self._seconds[it] / margin <= self._seconds[order[0]]]

    def _worth_refining(self) -> list[Candidate]:
        """The fastest few and, at full effort, the best of each algorithm that could catch up."""
        parents = self._within(_CLOSE)[: self._effort.refined]
        for it in self._within(_WITHIN_REACH) if self._effort.algorithms is None else ():
            if all(it.algorithm is not parent.algorithm for parent in parents):
                parents.append(it)
        return parents

    def _has_time(self, built: bool = True) -> bool:
        if built and self._cheap_once_built:
            return True
        run = min(self._seconds.values(), default=0.0)
        closing = max(_CLOSING_SHARE * self._allowance.seconds, _CLOSING_RUNS * run)
        return self._allowance.left > closing

    def _race(self, wanted: Sequence[Candidate]) -> None:
        """Times new candidates, then in rounds those that could still win. A best time counts."""
        fresh = [it for it in dict.fromkeys(wanted) if it not in self._tried]
        for position, candidate in enumerate(fresh):
            built = position % _BUILD_BATCH > 0
            if self._seconds and not self._has_time(built):
                return
            if not built:
                self._build_together(fresh[position : position + _BUILD_BATCH])
            self._tried.add(candidate)
            if self._time(candidate) < math.inf:
                self._stats["timed"] += 1
        for margin in _GPU_MARGINS if self._device.info.is_gpu else _CPU_MARGINS:
            close = self._within(_CLOSE)[:_KEPT]
            rivals = [it for it in self._within(margin) if it in close or it in fresh]
            rivals = rivals if margin > _CLOSE else close
            for candidate in rivals if fresh and len(rivals) > 1 else ():
                if self._has_time():
                    self._time(candidate)

    def _fastest_right(self) -> Candidate | None:
        """Checking costs more than timing, so only a would-be winner is checked."""
        while True:
            if winner := next(filter(self._is_right, self._within(math.inf)), None):
                return winner
            if not (rest := [it for it in self._ranked if it not in self._tried]):
                if self._shortage:
                    raise ResourceExhausted(self._shortage)
                return None
            self._race(rest)

    def _beats(self, challenger: Candidate, incumbent: Candidate) -> bool:
        for candidate in set(self._stopwatches) - {challenger, incumbent}:
            del self._stopwatches[candidate]
        ours, theirs = (lambda: self._sample(challenger)), (lambda: self._sample(incumbent))
        return beats(ours, theirs, self._allowance)

    def _build_together(self, batch: Sequence[Candidate]) -> None:
        """Lets the device build in parallel. A failure shows again when its candidate is tried."""
        if self._cache.was_fatal(*self._key, "building"):
            return
        sound = (it for it in batch if not self._cache.was_fatal(*self._key, str(it)))
        recipes = [it.algorithm.plan(self._problem, it.variant, self._device) for it in sound]
        self._allowance.pause()
        with self._cache.attempt(*self._key, "building"), suppress(DeviceFault):
            self._device.compile([launch for recipe in recipes for launch in recipe.launches])

    def _time(self, candidate: Candidate) -> float:
        self._allowance.pause()
        seconds = self._sample(candidate)
        if seconds < self._seconds.get(candidate, math.inf):
            self._seconds[candidate] = seconds
        for slower in self._within(math.inf)[_KEPT:]:
            self._stopwatches.pop(slower, None)
        return seconds

    def _sample(self, candidate: Candidate) -> float:
        """Infinite if it fails."""

        def measure() -> float:
            if candidate not in self._stopwatches:
                self._stopwatches[candidate] = self._bench.stopwatch(candidate)
            stopwatch = self._stopwatches[candidate]
            resource = stopwatch.execution.plan.steps[0].resource
            if resource and getattr(self._problem, "cold_weights", False):
                return stopwatch() + resource.nbytes * self._device.cold_byte_seconds
            return stopwatch()

        seconds = self._guarded(candidate, measure)
        return math.inf if seconds is None else seconds

    def _is_right(self, candidate: Candidate) -> bool:
        self._allowance.pause()
        verdict = self._guarded(candidate, lambda: self._bench.check(candidate))
        if verdict is None:
            return False
        if not verdict.passed:
            self._drop(candidate, "wrong", f"error {verdict.error:.3g}")
        elif self._bits is None or self._bits == self._output_digest():
            return True
        self._seconds.pop(candidate, None)
        return False

    def _output_digest(self) -> bytes:
        return hashlib.sha256(self._bench.output.reshape(-1).view("u1").data).digest()

    def _guarded(self, candidate: Candidate, action: Callable[[], T]) -> T | None:
        """Until a candidate has run once, a mark on disk blames it if the process dies."""
        key = *self._key, str(candidate)
        try:
            if candidate in self._seconds:
                return action()
            if not self._cache.was_fatal(*key):
                with self._cache.attempt(*key, durable=self._device.info.is_gpu):
                    return action()
            self._drop(candidate, "fatal", "a process hung or died trying it")
        except (DeviceFault, ResourceExhausted) as error:
            if isinstance(error, ResourceExhausted):
                self._shortage = error.message
            self._drop(candidate, "failed", error.message)
        return None

    def _drop(self, candidate: Candidate, outcome: str, why: str) -> None:
        self._seconds.pop(candidate, None)
        self._stopwatches.pop(candidate, None)
        self.dropped.add(candidate)
        self._stats[outcome] += 1
        level = logging.WARNING if outcome == "wrong" else logging.INFO
        _log.log(level, "dropped %s on %s: %.500s", candidate, self._device.info.name, why)
