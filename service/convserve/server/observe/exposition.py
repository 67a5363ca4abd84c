"""The server's state as Prometheus metrics. It is read on a scrape's thread, so through copies."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import (
    Metric,
)
from prometheus_client.registry import Collector

from convserve.catalog.version import SHORT_DIGITS
from convserve.scheduling.dispatcher import REASONS
from convserve.server.core import Core
from convserve.server.observe.families import counter, gauge, histogram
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
        yield from self._layers()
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
        yield counter("requests", "RPCs and frames that ended.", "method status layer", requests)
        yield histogram("request_duration_seconds", "Their time.", "method layer", seconds)
        yield histogram(
            "phase_duration_seconds", "A call's time by phase.", "phase", metrics.phases
        )
        yield counter("layer_phase_seconds", "Calls' time by phase.", "layer phase", phases)
        yield counter("rejections", "Calls refused or dropped.", "reason layer", rejections)

    def _kernels(self) -> Iterator[Metric]:
        metrics = self._core.metrics
        calls, seconds, operations = Counter[Any](), Counter[Any](), Counter[Any]()
        for layer, totals in metrics.layers.copy().items():  # two versions may share a name
            label = metrics.label(layer.name)
            calls.update({(label, device): n for device, n in dict(totals.calls).items()})
            nodes = {(layer.name, *key): it for key, it in totals.nodes.copy().items()}
            seconds.update({key: it.seconds for key, it in nodes.items()})
            operations.update({key: it.operations for key, it in nodes.items()})
        yield histogram(
            "kernel_duration_seconds",
            "One launch's time.",
            "device algorithm stage",
            metrics.kernels,
        )
        yield counter("layer_calls", "Calls that have run.", "layer device", calls)
        yield counter("node_seconds", "Time in a node's kernels.", "layer node device", seconds)
        yield counter(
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
        yield counter("stream_dropped_frames", "Frames dropped for newer ones.", "layer", dropped)
        yield histogram("stream_result_age_seconds", "From a frame to its result.", "layer", ages)

    def _queues(self) -> Iterator[Metric]:
        dispatcher = self._core.dispatcher
        waiting = {
            it.name: executor.waiting() if (executor := it.executor) else []
            for it in dispatcher.supervisors
        }
        depths, nbytes = (Counter({(device, ""): 0 for device in waiting}) for _ in range(2))
        for device, jobs in waiting.items():
            for job in jobs:
                key = device, self._core.metrics.label(str(job.flow))
                depths[key] += 1
                nbytes[key] += sum(array.nbytes for array in (*job.inputs, *job.outputs))
        decisions = {(it, why): dispatcher.decisions[it, why] for it in waiting for why in REASONS}
        yield gauge("queue_depth", "Calls waiting for a worker.", "device layer", depths)
        yield gauge("queue_bytes", "The waiting calls' tensors.", "device layer", nbytes)
        yield counter("routing_decisions", "Calls sent to a device.", "device reason", decisions)
        yield histogram("batch_size", "Calls in one run.", "device", self._core.metrics.batch_sizes)

    def _devices(self) -> Iterator[Metric]:
        supervisors = list(self._core.dispatcher.supervisors)
        executors = {it.name: it.executor for it in supervisors}
        up = {it.name: it.outage is None for it in supervisors}
        faults = {it.name: it.faults for it in supervisors}
        packed = {name: it.device.resources.nbytes if it else 0 for name, it in executors.items()}
        bound = {name: it.executions if it else 0 for name, it in executors.items()}
        yield gauge("device_up", "0 while a fault keeps the device out.", "device", up)
        yield counter("device_faults", "Times that the device was taken out.", "device", faults)
        yield gauge("resource_bytes", "Packed weights on the device.", "device", packed)
        yield gauge("executions", "Plans bound to workers.", "device", bound)

    def _catalog(self) -> Iterator[Metric]:
        core = self._core
        totals = {it.name: it.total for it in core.budgets}
        used = {it.name: it.used for it in core.budgets}
        unserved = {(): len(core.catalog.damaged)}
        yield gauge("memory_budget_bytes", "What the server may reserve.", "memory", totals)
        yield gauge("memory_used_bytes", "What is reserved of it.", "memory", used)
        yield counter(
            "evictions", "Shapes whose Plans were evicted.", "", {(): core.shapes.evictions}
        )
        yield gauge("layers", "Layers in service.", "", {(): len(core.catalog)})
        yield gauge("store_damaged_files", "Store files that cannot be served.", "", unserved)

    def _layers(self) -> Iterator[Metric]:
        core, label = self._core, self._core.metrics.label
        versions, tuned, memory = {}, {}, Counter[tuple[str, str]]()
        for layer in core.catalog.versions():
            shapes = core.shapes.entries(layer)
            placements = [it for shaped in shapes for it in shaped.placements.copy().values()]
            packed = {resource for it in placements for resource in it.plan.resources}
            versions[layer.name, layer.digest[:SHORT_DIGITS]] = 1
            tuned[layer.name] = bool(placements) and all(it.tuned for it in placements)
            memory[label(layer.name), "weights"] += layer.weight_bytes
            memory[label(layer.name), "packed"] += sum(it.nbytes for it in packed)
            memory[label(layer.name), "plans"] += sum(it.size for it in shapes)
            scratch = max((it.plan.arena_bytes for it in placements), default=0)
            memory[label(layer.name), "scratch"] += scratch
        for name, nbytes in core.admission.held().items():
            memory[label(name), "calls"] += nbytes
        yield gauge("layer_info", "1 for the version in service.", "layer version", versions)
        yield gauge("layer_tuned", "1 if it is tuned at every shape in use.", "layer", tuned)
        yield gauge("layer_memory_bytes", "What a layer takes.", "layer kind", memory)

    def _tuning(self) -> Iterator[Metric]:
        seconds, outcomes = {}, {}
        for supervisor in self._core.dispatcher.supervisors:
            tried = supervisor.candidates_tried
            seconds[supervisor.name] = self._core.tuning.seconds.get(supervisor.name, 0.0)
            outcomes[supervisor.name, "timed"] = tried["timed"]
            outcomes[supervisor.name, "dropped"] = tried.total() - tried["timed"]
        yield counter("tuning_seconds", "Time spent tuning.", "device", seconds)
        yield counter("tuning_candidates", "Candidates tried.", "device outcome", outcomes)
