"""What is counted on the way of a call.

A call only notes its figures. They are added up in bulk, and before each scrape, which takes a
fraction of the time: between two calls the code that does it would fall out of the caches.
"""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from convserve.catalog.version import Version
from convserve.scheduling.batching.batcher import SIZES
from convserve.scheduling.queue.job import Outcome
from convserve.scheduling.queue.placement import Placement
from convserve.wire.responses import Phases

T = TypeVar("T")

PHASES = ("decode", "plan", "queue", "cores", "upload", "compute", "download", "encode")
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
MOST_LAYER_LABELS = 100
OTHER = "(other)"
FRAME = "Frame"  # the method under which each call in a stream is counted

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


class CallTotals:
    """The calls under one value of the `layer` label. They outlast the layer's versions."""

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # by method and status
        self.seconds = defaultdict[str, Histogram](lambda: Histogram(_CALL_BOUNDS))  # by method
        self.rejections: Counter[str] = Counter()
        self.phase_seconds = [0.0] * len(Phases._fields)


# The layer that the RPC of this task has called, for the gate to count the RPC under.
_called: ContextVar[CallTotals] = ContextVar("called")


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
        self.unlabelled = CallTotals()  # of RPCs that called no layer
        self.unlabelled.rejections.update(dict.fromkeys(REJECTIONS, 0))
        self.labelled = {"": self.unlabelled}
        self.phases = {phase: Histogram(_CALL_BOUNDS) for phase in PHASES}
        self.kernels = defaultdict[tuple[str, str, str], Histogram](
            lambda: Histogram(_KERNEL_BOUNDS)
        )
        self.batch_sizes = defaultdict[str, Histogram](lambda: Histogram((1, *SIZES)))
        self.layers: dict[Version, LayerTotals] = {}
        self.streams: dict[str, StreamTotals] = {}  # by the `layer` label
        self._node_series = 0
        self._noted_requests: deque[tuple[CallTotals, str, str, float]] = deque()
        self._noted_encodings: deque[float] = deque()
        self._noted_runs: deque[tuple[_Account, CallTotals, Phases, Sequence[float], bool]]
        self._noted_runs = deque()
        self._adding = threading.Lock()

    def label(self, name: str) -> str:
        """The value of the `layer` label for a layer's series."""
        return name if name in self.labelled else OTHER

    def request(self, method: str, status: str, seconds: float) -> None:
        """An RPC has ended. Call it from that RPC's task."""
        self._note_request(_called.get(self.unlabelled), method, status, seconds)

    def encoded(self, seconds: float) -> None:
        if self.enabled:
            self._noted_encodings.append(seconds)

    def reject(self, reason: str) -> None:
        """Before any layer is known."""
        if self.enabled:
            self.unlabelled.rejections[reason] += 1

    def shed(self, name: str, reason: str) -> None:
        """A call that named this layer was refused before its message was read."""
        if self.enabled:
            totals = self.labelled.get(name, self.unlabelled)
            totals.rejections[reason] += 1
            _called.set(totals)

    def ran(self, layer: Version, outcome: Outcome, phases: Phases, streamed: bool) -> None:
        """Call it while the layer is leased, so that no series outlives the layer."""
        if self.enabled:
            placement, run, leads = outcome
            account = placement.account or self._open_account(layer, placement)
            totals = self._ended(layer, "OK", phases.total, streamed)
            kernels = run.timings.kernels or placement.last_kernel_seconds
            self._noted_runs.append((account, totals, phases, kernels, leads))
            if len(self._noted_runs) > _MOST_NOTES:
                self.add_up()

    def streamed(self, name: str, dropped: int, age: float | None) -> None:
        """A stream's result, which has no age if it failed, and the frames dropped before it."""
        if totals := self.streams.get(self.label(name)):
            totals.dropped += dropped
            if age is not None:
                totals.ages.observe(age)

    def failed(
        self, layer: Version | None, status: str, reason: str | None, seconds: float, streamed: bool
    ) -> None:
        if self.enabled:
            totals = self._ended(layer, status, seconds, streamed)
            if reason is not None:
                totals.rejections[reason] += 1

    def add_layer(self, name: str) -> None:
        """Gives it a label of its own, while there are any left."""
        if name not in self.labelled:
            label = name if len(self.labelled) <= MOST_LAYER_LABELS else OTHER
            self.labelled.setdefault(label, CallTotals())

    def forget(self, layer: Version, replaced: bool) -> None:
        self._node_series -= len(self.layers.pop(layer, LayerTotals()).nodes)
        if not replaced:
            self.labelled.pop(layer.name, None)
            self.streams.pop(layer.name, None)

    def add_up(self) -> None:
        with self._adding:
            for totals, method, status, seconds in _drained(self._noted_requests):
                totals.requests[method, status] += 1
                totals.seconds[method].observe(seconds)
            for seconds in _drained(self._noted_encodings):
                self.phases["encode"].observe(seconds)
            for run in _drained(self._noted_runs):
                self._add_run(*run)

    def _ended(
        self, layer: Version | None, status: str, seconds: float, streamed: bool
    ) -> CallTotals:
        totals = self.unlabelled
        if layer is not None:
            totals = self.labelled.get(layer.name) or self.labelled.get(OTHER, totals)
        if streamed:
            self._note_request(totals, FRAME, status, seconds)
        else:
            _called.set(totals)
        return totals

    def _note_request(self, totals: CallTotals, method: str, status: str, seconds: float) -> None:
        if self.enabled:
            self._noted_requests.append((totals, method, status, seconds))
            if len(self._noted_requests) > _MOST_NOTES:
                self.add_up()

    def _add_run(
        self,
        account: _Account,
        totals: CallTotals,
        phases: Phases,
        kernel_seconds: Sequence[float],
        leads: bool,
    ) -> None:
        account.layer.calls[account.device] += 1
        for position, (phase, seconds) in enumerate(zip(Phases._fields, phases, strict=True)):
            if phase != "total":
                self.phases[phase].observe(seconds)
                totals.phase_seconds[position] += seconds
        if not leads:
            return
        self.batch_sizes[account.device].observe(account.batch_size)
        timed = zip(account.launches, kernel_seconds, strict=False)
        for (histogram, node, operations), seconds in timed:
            histogram.observe(seconds)
            node.seconds += seconds
            node.operations += operations

    def _open_account(self, layer: Version, placement: Placement) -> _Account:
        totals, device = self.layers.setdefault(layer, LayerTotals()), placement.device.info.name
        self.streams.setdefault(self.label(layer.name), StreamTotals())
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
            node = OTHER
        if (node, device) not in totals.nodes:
            totals.nodes[node, device] = NodeTotals()
            self._node_series += 1
        return totals.nodes[node, device]


def _drained(notes: deque[T]) -> list[T]:
    """The event loop may be adding more meanwhile."""
    return [notes.popleft() for _ in range(len(notes))]
