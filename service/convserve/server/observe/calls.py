"""Where a call's time went: for its caller, the metrics, and the log if it was slow or failed."""

import logging
from collections.abc import Mapping
from time import monotonic

from convserve.catalog.version import Version
from convserve.engine.lower.signature import Signature
from convserve.errors import DeadlineExceeded, Error, ResourceExhausted
from convserve.scheduling.queue.job import Outcome, Terms
from convserve.server.admission import QueueFull
from convserve.server.observe.logs import Throttle
from convserve.server.observe.metrics import Metrics
from convserve.wire.responses import Phases

log = logging.getLogger(__name__)


class Trace:
    """How far a call has come, and when, on the monotonic clock."""

    __slots__ = ("decoded", "host_seconds", "layer", "planned", "signature", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.layer: Version | None = None
        self.signature: Signature | None = None
        self.decoded = self.planned = 0.0
        self.host_seconds = 0.0  # of work on the Plan's outputs, which counts as computing


class CallObserver:
    """It belongs to the event loop."""

    def __init__(self, metrics: Metrics, slow_seconds: float) -> None:
        self._metrics = metrics
        self._slow_seconds = slow_seconds
        self._slow, self._failed = Throttle(), Throttle()

    def ran(self, trace: Trace, layer: Version, outcome: Outcome) -> Phases:
        (upload, compute, download, _), seconds, binding = outcome.run
        arrived, now = trace.terms.arrived, monotonic()
        decode, plan = trace.decoded - arrived, trace.planned - trace.decoded + binding
        cores = max(0.0, seconds - upload - compute - download)
        compute += trace.host_seconds
        working = upload + compute + download
        queue = max(0.0, now - trace.planned - binding - working - cores)
        total = decode + plan + queue + cores + working
        phases = Phases(decode, queue, upload, compute, download, total, plan, cores)
        self._metrics.ran(layer, outcome, phases, trace.terms.streamed)
        if total > self._slow_seconds:
            ran = {"device": outcome.placement.device.info.name, "batch": outcome.placement.calls}
            self._log("call_slow", self._slow, trace, phases._asdict(), ran)
        return phases

    def abandoned(self, trace: Trace) -> None:
        # The caller's own timer fires a moment before ours.
        if monotonic() + 0.01 >= trace.terms.deadline:
            self._ended(trace, "DEADLINE_EXCEEDED", "deadline", "the deadline passed.")
        else:
            self._ended(trace, "CANCELLED", "cancelled", "the caller has gone.")

    def failed(self, trace: Trace, error: Error) -> None:
        self._ended(trace, error.code.name, _rejection(error), error.message)

    def shed(self, name: str, nbytes: int, error: Error) -> None:
        """A call that named this layer was refused before its message was read."""
        self._metrics.shed(name, _rejection(error) or "memory")
        if (skipped := self._failed.admit(self._metrics.label(name))) is not None:
            about = {"layer": name, "bytes": nbytes, "status": error.code.name}
            log.warning("call_failed", extra={**about, "cause": error.message, "skipped": skipped})

    def _ended(self, trace: Trace, status: str, rejection: str | None, cause: str) -> None:
        arrived, now = trace.terms.arrived, monotonic()
        decoded, planned = trace.decoded or now, trace.planned or now
        self._metrics.failed(trace.layer, status, rejection, now - arrived, trace.terms.streamed)
        phases = {
            "decode": decoded - arrived,
            "plan": planned - decoded,
            "queue_and_run": now - planned,
            "total": now - arrived,
        }
        self._log("call_failed", self._failed, trace, phases, {"status": status, "cause": cause})

    def _log(
        self,
        event: str,
        throttle: Throttle,
        trace: Trace,
        phases: dict[str, float],
        rest: Mapping[str, object],
    ) -> None:
        name = trace.layer.name if trace.layer else None
        if (skipped := throttle.admit(name)) is None:
            return
        inputs = trace.signature.inputs if trace.signature else ()
        fields = {
            "layer": name,
            "shapes": [tensor.stored_shape for tensor in inputs],
            "phases": {phase: round(seconds, 6) for phase, seconds in phases.items()},
            "skipped": skipped,
        }
        log.warning(event, extra={**fields, **rest})


def _rejection(error: Error) -> str | None:
    if isinstance(error, QueueFull):
        return error.reason
    if isinstance(error, ResourceExhausted):
        return "memory" if error.retryable else "limit"
    return "deadline" if isinstance(error, DeadlineExceeded) else None
