"""Timing one Execution again and again."""

from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend.device import Execution

_SAMPLE_SECONDS = 2e-3  # long enough to hide the wait for a GPU
_LOADING_SECONDS = 0.05  # a GPU's first run can take this long to load its kernels
_MOST_RUNS = 200  # in a sample


class Stopwatch:
    """Calling it gives the seconds of one run, without copies, as the mean of a short sample."""

    def __init__(
        self, execution: Execution, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        self.execution = execution
        self._arrays = inputs, outputs
        self._runs = 0

    def __call__(self) -> float:
        if not self._runs:
            self.execution.rehearse(*self._arrays)
            first = self.execution.replay(1)
            if first < _LOADING_SECONDS:
                first = min(first, self.execution.replay(1))
            self._runs = max(1, min(_MOST_RUNS, round(_SAMPLE_SECONDS / max(first, 1e-9))))
            if first > 10 * _SAMPLE_SECONDS:
                return first
        return self.execution.replay(self._runs) / self._runs
