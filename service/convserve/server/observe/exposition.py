"""The server's state as Prometheus metrics. It is read on a scrape's thread, so through copies."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from convserve.scheduling.dispatcher import REASONS
from convserve.server.core import Core
from convserve.server.observe.metrics import Histogram
from convserve.wire.responses import Phases


class Exposition(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterator[Metric]:
        self._core.metrics.add_up()
        yield from self._requests()
        yield from self._kernels()
        yield from self._streams()
        yield from self._queues()
        yield from self._devices()
        yield from self._catalog()
        yield from self._tuning()

    def _requests(self) -> Iterator[Metric]:
        metrics = self._core.metrics
        requests, seconds, rejections, phases = (dict[Any, Any]() for _ in range(4))
        for layer, totals in metrics.labelled.copy().items():
            requests |= {(*key, layer): count for key, count in dict(totals.requests).items()}
            seconds |= {(method, layer): it for method, it in dict(totals.seconds).items()}
            rejections |= {(why, layer): count for why, count in dict(totals.rejections).items()}
            spent = zip(Phases._fields, totals.phase_seconds, strict=True)
            phases |= {(layer, phase): it for phase, it in spent if layer and phase != "total"}
        yield _counter("requests", "RPCs and frames that ended.", "method status layer", requests)
        yield _histogram("request_duration_seconds", "Their time.", "method layer", seconds)
        yield _histogram(
            "phase_duration_seconds", "A call's time by phase.", "phase", metrics.phases
        )
        yield _counter("layer_phase_seconds", "Calls' time by phase.", "layer phase", phases)
        yield _counter("rejections", "Calls refused or dropped.", "reason layer", rejections)

    def _kernels(self) -> Iterator[Metric]:
        metrics = self._core.metrics
        calls, seconds, operations = Counter[Any](), Counter[Any](), Counter[Any]()
        for layer, totals in metrics.layers.copy().items():  # two versions may share a name
            calls.update({(layer.name, device): n for device, n in dict(totals.calls).items()})
            nodes = {(layer.name, *key): it for key, it in totals.nodes.copy().items()}
            seconds.update({key: it.seconds for key, it in nodes.items()})
            operations.update({key: it.operations for key, it in nodes.items()})
        yield _histogram(
            "kernel_duration_seconds",
            "One launch's time.",
            "device algorithm stage",
            metrics.kernels,
        )
        yield _counter("layer_calls", "Calls that have run.", "layer device", calls)
        yield _counter("node_seconds", "Time in a node's kernels.", "layer node device", seconds)
        yield _counter(
            "node_operations",
            "Arithmetic as the direct algorithm counts it; a multiply-add is two.",
            "layer node device",
            operations,
        )

    def _streams(self) -> Iterator[Metric]:
        every = self._core.metrics.streams.copy().items()
        streamed = {name: it for name, it in every if it.dropped or it.ages.total}
        dropped = {name: it.dropped for name, it in streamed.items()}
        ages = {name: it.ages for name, it in streamed.items()}
        yield _counter("stream_dropped_frames", "Frames dropped for newer ones.", "layer", dropped)
        yield _histogram("stream_result_age_seconds", "From a frame to its result.", "layer", ages)

    def _queues(self) -> Iterator[Metric]:
        dispatcher = self._core.dispatcher
        waiting = {
            it.name: executor.waiting() if (executor := it.executor) else []
            for it in dispatcher.supervisors
        }
        depths = {device: len(jobs) for device, jobs in waiting.items()}
        nbytes = {
            device: sum(array.nbytes for job in jobs for array in (*job.inputs, *job.outputs))
            for device, jobs in waiting.items()
        }
        decisions = {(it, why): dispatcher.decisions[it, why] for it in waiting for why in REASONS}
        yield _gauge("queue_depth", "Calls waiting for a worker.", "device", depths)
        yield _gauge("queue_bytes", "The waiting calls' tensors.", "device", nbytes)
        yield _counter("routing_decisions", "Calls sent to a device.", "device reason", decisions)
        yield _histogram(
            "batch_size", "Calls in one run.", "device", self._core.metrics.batch_sizes
        )

    def _devices(self) -> Iterator[Metric]:
        supervisors = list(self._core.dispatcher.supervisors)
        executors = {it.name: it.executor for it in supervisors}
        up = {it.name: it.outage is None for it in supervisors}
        faults = {it.name: it.faults for it in supervisors}
        packed = {name: it.device.resources.nbytes if it else 0 for name, it in executors.items()}
        bound = {name: it.executions if it else 0 for name, it in executors.items()}
        yield _gauge("device_up", "0 while a fault keeps the device out.", "device", up)
        yield _counter("device_faults", "Times that the device was taken out.", "device", faults)
        yield _gauge("resource_bytes", "Packed weights on the device.", "device", packed)
        yield _gauge("executions", "Plans bound to workers.", "device", bound)

    def _catalog(self) -> Iterator[Metric]:
        core = self._core
        totals = {it.name: it.total for it in core.budgets}
        used = {it.name: it.used for it in core.budgets}
        unserved = {(): len(core.catalog.damaged)}
        yield _gauge("memory_budget_bytes", "What the server may reserve.", "memory", totals)
        yield _gauge("memory_used_bytes", "Weights, scratch and queued tensors.", "memory", used)
        yield _counter(
            "evictions", "Shapes whose Plans were evicted.", "", {(): core.shapes.evictions}
        )
        yield _gauge("layers", "Layers in service.", "", {(): len(core.catalog)})
        yield _gauge("store_damaged_files", "Store files that cannot be served.", "", unserved)

    def _tuning(self) -> Iterator[Metric]:
        seconds, outcomes = {}, {}
        for supervisor in self._core.dispatcher.supervisors:
            tried = supervisor.candidates_tried
            seconds[supervisor.name] = self._core.tuning.seconds.get(supervisor.name, 0.0)
            outcomes[supervisor.name, "timed"] = tried["timed"]
            outcomes[supervisor.name, "dropped"] = tried.total() - tried["timed"]
        yield _counter("tuning_seconds", "Time spent tuning.", "device", seconds)
        yield _counter("tuning_candidates", "Candidates tried.", "device outcome", outcomes)


def _labelled(values: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in dict(values).items():
        yield key if isinstance(key, tuple) else (key,), value


def _counter(name: str, help: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"convserve_{name}", help, labels=labels.split()), values)


def _gauge(name: str, help: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"convserve_{name}", help, labels=labels.split()), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in _labelled(values):
        family.add_metric(key, value)
    return family


def _histogram(name: str, help: str, labels: str, values: Mapping[Any, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"convserve_{name}", help, labels=labels.split())
    for key, histogram in _labelled(values):
        bounds = [*(repr(float(bound)) for bound in histogram.bounds), "+Inf"]
        counts = accumulate(histogram.counts.copy())
        family.add_metric(key, list(zip(bounds, counts, strict=True)), histogram.total)
    return family
