"""Triton's statistics extension, from which perf_analyzer reports the server's share."""

import time
from collections import Counter
from typing import Any

from convserve.server.runner import Result

_DURATIONS = ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output")


class Statistics:
    """Of one layer's calls through this protocol."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._nanoseconds = Counter[str]()
        self._inferences = 0
        self._executions = 0.0  # calls that run together share one
        self._last = 0.0

    def succeeded(self, result: Result, seconds: float) -> None:
        first = next(iter(result.outputs.values()))
        self._inferences += len(first) if first.ndim > 1 else 1
        self._executions += 1 / result.batch_size
        self._last = time.time()
        phases = result.phases
        self._add(
            success=seconds,
            queue=phases.queue + phases.cores,
            compute_input=phases.upload,
            compute_infer=phases.compute,
            compute_output=phases.download,
        )

    def failed(self, seconds: float) -> None:
        self._add(fail=seconds)

    def fields(self) -> dict[str, Any]:
        """Those of a ModelStatistics."""
        return {
            "last_inference": round(self._last * 1e3),
            "inference_count": self._inferences,
            "execution_count": round(self._executions),
            "inference_stats": {
                it: {"count": self._counts[it], "ns": self._nanoseconds[it]} for it in _DURATIONS
            },
        }

    def _add(self, **durations: float) -> None:
        for name, seconds in durations.items():
            self._counts[name] += 1
            self._nanoseconds[name] += round(seconds * 1e9)
