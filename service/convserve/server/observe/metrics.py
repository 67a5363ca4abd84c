"""What is counted on the way of a call.

A call only notes its figures. They are added up in bulk, and before each scrape, which takes a
fraction of the time: between two calls the code that does it would fall out of the caches.
"""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from convserve.catalog.catalog import Version
from convserve.engine.backend.device import Timings
from convserve.scheduling.batching.batcher import SIZES
from convserve.scheduling.queue.job import Outcome
from convserve.scheduling.queue.placement import Placement

T = TypeVar("T")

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

_MOST_NOTES = 64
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


@dataclass(slots=True)
class LayerTotals:
    calls: Counter[str] = field(default_factory=Counter)  # by device
    nodes: dict[tuple[str, str], NodeTotals] = field(default_factory=dict)  # by node and device


@dataclass(slots=True)
class StreamTotals:
    dropped: int = 0
    ages: Histogram = field(default_factory=lambda: Histogram(_CALL_BOUNDS))


class _Account(NamedTuple):
    """Where a Placement's figures go. It does not keep the Plan alive."""

    layer: LayerTotals
    device: str
    batch_size: int
    launches: list[tuple[Histogram, NodeTotals, int]]  # with the operations to credit


class Metrics:
    """The event loop records, unless it is not enabled. Any thread may `add_up` and then read."""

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
        self.streams: dict[str, StreamTotals] = {}  # by name, for each of those layers
        self._node_series = 0
        self._noted_requests: deque[tuple[str, str, float]] = deque()
        self._noted_phases: deque[tuple[str, float]] = deque()
        self._noted_runs: deque[tuple[_Account, Timings, float, bool]] = deque()
        self._adding = threading.Lock()

    def request(self, method: str, status: str, seconds: float) -> None:
        if self.enabled:
            self._noted_requests.append((method, status, seconds))
            if len(self._noted_requests) > _MOST_NOTES:
                self.add_up()

    def phase(self, phase: str, seconds: float) -> None:
        if self.enabled:
            self._noted_phases.append((phase, seconds))

    def reject(self, reason: str) -> None:
        if self.enabled:
            self.rejections[reason] += 1

    def ran(self, layer: Version, outcome: Outcome) -> None:
        """Call it while the layer is leased, so that no series outlives the layer."""
        if self.enabled:
            placement, timings, queued, leads = outcome
            account = placement.account or self._open_account(layer, placement)
            self._noted_runs.append((account, timings, queued, leads))
            if len(self._noted_runs) > _MOST_NOTES:
                self.add_up()

    def streamed(self, name: str, dropped: int, age: float | None) -> None:
        """A stream's result, which has no age if it failed, and the frames dropped before it."""
        if totals := self.streams.get(name):
            totals.dropped += dropped
            if age is not None:
                totals.ages.observe(age)

    def forget(self, layer: Version) -> None:
        self._node_series -= len(self.layers.pop(layer, LayerTotals()).nodes)
        if all(it.name != layer.name for it in self.layers):
            self.streams.pop(layer.name, None)

    def add_up(self) -> None:
        with self._adding:
            for method, status, seconds in _drained(self._noted_requests):
                self.requests[method, status] += 1
                self.request_seconds[method].observe(seconds)
            for phase, seconds in _drained(self._noted_phases):
                self.phases[phase].observe(seconds)
            for run in _drained(self._noted_runs):
                self._add_run(*run)

    def _add_run(self, account: _Account, timings: Timings, queued: float, leads: bool) -> None:
        phases = self.phases
        account.layer.calls[account.device] += 1
        phases["queue"].observe(queued)
        phases["upload"].observe(timings.upload)
        phases["compute"].observe(timings.compute)
        phases["download"].observe(timings.download)
        if not leads:
            return
        self.batch_sizes[account.device].observe(account.batch_size)
        timed = zip(account.launches, timings.kernels, strict=False)
        for (histogram, node, operations), seconds in timed:
            histogram.observe(seconds)
            node.seconds += seconds
            node.operations += operations

    def _open_account(self, layer: Version, placement: Placement) -> _Account:
        totals, device = self.layers.setdefault(layer, LayerTotals()), placement.device.info.name
        self.streams.setdefault(layer.name, StreamTotals())
        launches = [
            (
                self.kernels[device, step.candidate.algorithm.name, launch.stage],
                self._node(totals, step.node, device),
                0 if position else step.problem.operations,
            )
            for step in placement.plan.steps
            for position, launch in enumerate(step.launches)
        ]
        account = placement.account = _Account(totals, device, placement.calls, launches)
        return account

    def _node(self, totals: LayerTotals, node: str, device: str) -> NodeTotals:
        if (node, device) not in totals.nodes and self._node_series >= MOST_NODE_SERIES:
            node = OTHER_NODES
        if (node, device) not in totals.nodes:
            totals.nodes[node, device] = NodeTotals()
            self._node_series += 1
        return totals.nodes[node, device]


def _drained(notes: deque[T]) -> list[T]:
    """The event loop may be adding more meanwhile."""
    return [notes.popleft() for _ in range(len(notes))]
