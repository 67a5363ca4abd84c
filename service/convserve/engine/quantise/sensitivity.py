"""Finds the few roundings that cause most of the error, and refines them or leaves them out."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from convserve.engine.quantise.builder import Grids, Int8Builder
from convserve.engine.quantise.points import Point
from convserve.engine.quantise.probe import Box, Distance, Probe
from convserve.ops import Quantize

# Errors at the last layers, as `Distance` measures them.
_GOOD_ENOUGH = 0.08
_LARGE = 0.04  # for one point
# Float layers may do this share of the work, and more only where one point ruins the result.
_MOST_FLOAT_WORK, _RUINOUS = 0.1, 0.5
_EASED_SHARES, _WORTH_EASING = (1 / 8, 1 / 4, 1 / 2, 3 / 4), 1.3
MOST_TRIALS = 64


class Search:
    """`work` is each layer's operations. `tried` is told of each trial."""

    def __init__(
        self,
        builder: Int8Builder,
        samples: Sequence[Any],
        work: Mapping[str, int],
        box: Box,
        tried: Callable[[int], None],
    ) -> None:
        self._builder, self._samples, self._work, self._box = builder, samples, work, box
        self._layout, self._tried, self._trials = builder.layout, tried, 0
        # It lives on, so that the trials share its packed weights.
        self._exact = Probe(self._layout.model, self._layout.last_layers, box)
        self._wanted = list(map(self._exact, samples))

    def grids(self) -> Grids:
        grids = dict(self._builder.grids)
        if (total := self._error(grids)) <= _GOOD_ENOUGH:
            return grids
        total, grids = self._eased(grids, total)
        if total <= _GOOD_ENOUGH:
            return grids
        spare = _MOST_FLOAT_WORK * sum(self._work.values())
        for error, point in self._culprits(grids, total):
            fine = self._builder.by_channel(point) if grids[point].scale.size == 1 else None
            if fine and (smaller := self._error({point: fine})) < error:
                grids[point], error = fine, smaller
            work = self._work_after(point)
            if error > _LARGE and (work <= spare or error > _RUINOUS):
                del grids[point]
                spare -= work
        return grids

    def _work_after(self, point: Point) -> int:
        readers = {node.name for name in point for node in self._layout.readers[name]}
        return sum(self._work.get(name, 0) for name in readers)

    def _eased(self, given: Grids, total: float) -> tuple[float, dict[Point, Quantize]]:
        """Where channels differ greatly in range, many points are at fault at once.

        The most uneven get a scale for each channel, or are left out if no layer needs them. That
        is slower, so it goes only as far as it helps.
        """
        builder, grids = self._builder, dict(given)
        waiting = sorted(given, key=builder.imbalance, reverse=True)
        tried, done = [(total, dict(grids))], 0
        for share in _EASED_SHARES:
            for point in waiting[done : (done := math.ceil(share * len(waiting)))]:
                if fine := builder.by_channel(point):
                    grids[point] = fine
                elif not self._work_after(point):
                    del grids[point]
            tried.append((self._error(grids), dict(grids)))
            if tried[-1][0] <= _GOOD_ENOUGH:
                return tried[-1]
        least = min(error for error, _ in tried)
        return next(it for it in tried if it[0] <= least * _WORTH_EASING)

    def _culprits(self, grids: Grids, total: float) -> list[tuple[float, Point]]:
        """Worst first. Errors add up, so it halves the set of points with the largest."""
        found, waiting = [], [(-total, list(grids))]
        while waiting and -waiting[0][0] > _LARGE:
            error, points = heapq.heappop(waiting)
            if len(points) == 1:
                found.append((-error, points[0]))
            elif self._trials < MOST_TRIALS:
                for half in (points[: len(points) // 2], points[len(points) // 2 :]):
                    heapq.heappush(waiting, (-self._error({it: grids[it] for it in half}), half))
        return sorted(found, reverse=True)

    def _error(self, grids: Grids) -> float:
        names, distance = self._layout.last_layers, Distance()
        probe = Probe(self._builder.build(grids), names, self._box)
        for sample, wanted in zip(self._samples, self._wanted, strict=True):
            distance.add(probe(sample), wanted)
        self._trials += 1
        self._tried(self._trials)
        return distance.overall(names)
