"""Drives an engine in a process of its own."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self


class EngineFailed(SystemExit):
    """Ends a benchmark with its message, unless that can do without the engine."""


class EngineProcess:
    """Stopped between requests: idle engines spin, and would slow the one being timed."""

    def __init__(self, engine: str, threads: int, folder: Path) -> None:
        self.engine = engine
        self._connection, theirs = Pipe()
        arguments = [engine, str(threads), str(theirs.fileno())]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.engines.worker", *arguments],
            cwd=Path(__file__).parents[2],
            env=os.environ
            | {
                "OMP_NUM_THREADS": str(threads),
                "OPENBLAS_NUM_THREADS": "1",
                "ORT_DISABLE_TELEMETRY": "1",
                "CONVSERVE_CACHE_DIR": str(folder),  # so that no earlier tuning is used
            },
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
        )
        theirs.close()

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of `worker.Worker`."""
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise EngineFailed(f"The process of {self.engine} ended during {method!r}.") from None
        finally:
            self._process.send_signal(signal.SIGSTOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
