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
            self._runs = 1
            if (first := self.execution.replay(1)) >= _LOADING_SECONDS:
                return first
        # Each sample's length is checked, since one that a stall had set too short would charge
        # the wait to its few runs ever after, and lose duels to slower rivals.
        while True:
            seconds = self.execution.replay(self._runs) / self._runs
            wanted = min(_MOST_RUNS, int(_SAMPLE_SECONDS / max(seconds, 1e-9)))
            if wanted < 2 * self._runs:
                return seconds
            self._runs = wanted
