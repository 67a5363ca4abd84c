"""An engine's process: `python -m benchmarks.engines.worker ENGINE THREADS SOCKET`."""

import sys
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.timing import median_seconds


class Worker:
    """Its methods are the requests that the process answers."""

    def __init__(self, engine: str, threads: int) -> None:
        self._engine = import_module(f"benchmarks.engines.{engine}")
        self._threads = threads

    def convert(self, model: Path) -> Path:
        return self._engine.convert(model, self._threads)

    def load(self, converted: Path, data: Path, precision: str | None = None) -> None:
        self._input = np.load(data)
        options = {"precision": precision} if precision else {}
        self._run = self._engine.load(converted, self._threads, **options)
        self._run(self._input)

    def output(self) -> np.ndarray:
        """Several are joined, by size: engines do not agree on their order."""
        result = self._run(self._input)
        arrays = list(result.values()) if isinstance(result, dict) else result
        if isinstance(arrays, list) and len(arrays) > 1:
            ordered = sorted(arrays, key=lambda it: (it.size, round(float(it.mean()), 2)))
            return np.concatenate([it.ravel() for it in ordered])
        return np.array(arrays[0] if isinstance(arrays, list) else arrays)

    def time(self, seconds: float) -> float:
        return median_seconds(lambda: self._run(self._input), seconds)

    def profile(self) -> object:
        return self._engine.profile(self._run)

    def peak_bytes(self) -> int:
        # getrusage would count the parent's memory too, as it was at the fork.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def serve(worker: Worker, connection: Connection) -> None:
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        connection.send(getattr(worker, method)(*arguments))


if __name__ == "__main__":
    serve(Worker(sys.argv[1], int(sys.argv[2])), Connection(int(sys.argv[3])))
