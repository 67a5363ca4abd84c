"""What is counted on the way of a call.

Only the event loop writes these figures, so they need no locks: an observation takes a sixth of
the time that prometheus_client's does.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from convserve.catalog.catalog import Version
from convserve.engine.plan import Plan
from convserve.scheduling.batching import SIZES
from convserve.scheduling.job import Outcome

PHASES = ("decode", "queue", "upload", "compute", "download", "encode")
REJECTIONS = (
    "queue_calls",
    "queue_bytes",
    "memory",
    "limit",
    "deadline",
    "cancelled",
    "unauthenticated",
    "forbidden",
)
MOST_NODE_SERIES = 2000
OTHER_NODES = "(other)"

_STEPS = [float(f"{digits}e{power}") for power in range(-6, 2) for digits in (1, 2.5, 5)]
_KERNEL_BOUNDS = [bound for bound in _STEPS if bound <= 2.5]
_CALL_BOUNDS = [bound for bound in _STEPS if bound >= 1e-5]


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass(slots=True)
class NodeTotals:
    seconds: float = 0.0
    operations: int = 0


# For each launch of a Plan: where its time goes, and the operations to credit with it.
_Tally = list[tuple[Histogram, NodeTotals, int]]


@dataclass(slots=True)
class LayerTotals:
    calls: Counter[str] = field(default_factory=Counter)  # by device
    nodes: dict[tuple[str, str], NodeTotals] = field(default_factory=dict)  # by node and device
    tallies: WeakKeyDictionary[Plan, _Tally] = field(default_factory=WeakKeyDictionary)


class Metrics:
    """If it is not enabled, it records nothing."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.requests: Counter[tuple[str, str]] = Counter()  # by method and status
        self.request_seconds = defaultdict[str, Histogram](lambda: Histogram(_CALL_BOUNDS))
        self.phases = {phase: Histogram(_CALL_BOUNDS) for phase in PHASES}
        self.rejections = dict.fromkeys(REJECTIONS, 0)
        self.kernels = defaultdict[tuple[str, str, str], Histogram](
            lambda: Histogram(_KERNEL_BOUNDS)
        )
        self.batch_sizes = defaultdict[str, Histogram](lambda: Histogram((1, *SIZES)))
        self.layers: dict[Version, LayerTotals] = {}
        self._node_series = 0

    def request(self, method: str, status: str, seconds: float) -> None:
        if self.enabled:
            self.requests[method, status] += 1
            self.request_seconds[method].observe(seconds)

    def phase(self, phase: str, seconds: float) -> None:
        if self.enabled:
            self.phases[phase].observe(seconds)

    def reject(self, reason: str) -> None:
        if self.enabled:
            self.rejections[reason] += 1

    def ran(self, layer: Version, outcome: Outcome) -> None:
        """Call it while the layer is leased, so that no series outlives the layer."""
        if not self.enabled:
            return
        placement, timings, queued, leads = outcome
        device, phases = placement.pool.name, self.phases
        totals = self.layers.get(layer) or self.layers.setdefault(layer, LayerTotals())
        totals.calls[device] += 1
        phases["queue"].observe(queued)
        phases["upload"].observe(timings.upload)
        phases["compute"].observe(timings.compute)
        phases["download"].observe(timings.download)
        if not leads:
            return
        self.batch_sizes[device].observe(placement.calls)
        tally = totals.tallies.get(placement.plan)
        if tally is None:
            tally = totals.tallies[placement.plan] = self._tally(totals, placement.plan, device)
        for (histogram, node, operations), seconds in zip(tally, timings.kernels, strict=False):
            histogram.observe(seconds)
            node.seconds += seconds
            node.operations += operations

    def forget(self, layer: Version) -> None:
        self._node_series -= len(self.layers.pop(layer, LayerTotals()).nodes)

    def _tally(self, totals: LayerTotals, plan: Plan, device: str) -> _Tally:
        return [
            (
                self.kernels[device, step.candidate.algorithm.name, launch.stage],
                self._node(totals, step.node, device),
                0 if position else step.problem.operations,
            )
            for step in plan.steps
            for position, launch in enumerate(step.launches)
        ]

    def _node(self, totals: LayerTotals, node: str, device: str) -> NodeTotals:
        if (node, device) not in totals.nodes and self._node_series >= MOST_NODE_SERIES:
            node = OTHER_NODES
        if (node, device) not in totals.nodes:
            totals.nodes[node, device] = NodeTotals()
            self._node_series += 1
        return totals.nodes[node, device]
