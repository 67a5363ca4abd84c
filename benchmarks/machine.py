"""What this machine's cores and memory can do at most."""

import ctypes
import os
import platform
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import median_seconds

_STEPS = 2_000_000
_STREAMED_BYTES = 1 << 26  # per timing, so that starting the threads does not show


def describe() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


class Ceilings:
    """Measured with peak.c, which is compiled for this very processor."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("peak.c"), f"{folder}/peak.so"
            flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
            subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
            self._library = ctypes.CDLL(library)
        self._library.multiply_add.restype = ctypes.c_double
        self._flops = 0.0
        self.flops()

    def _on_all_threads(self, work: Callable[[int], object]) -> float:
        with ThreadPoolExecutor(self._threads) as pool:
            return min(
                median_seconds(lambda: list(pool.map(work, range(self._threads))), 0, least=1)
                for _ in range(4)
            )

    def flops(self) -> float:
        """The best of all measurements so far, since any one may fall into a slow spell."""
        states = np.zeros((self._threads, 1024), np.float32)

        def work(thread: int) -> float:
            return self._library.multiply_add(ctypes.c_long(_STEPS), states[thread].ctypes)

        self._flops = max(self._flops, self._threads * work(0) / self._on_all_threads(work))
        return self._flops

    def bandwidth(self, nbytes: int) -> float:
        """Bytes read plus written a second, by a copy whose two buffers take `nbytes` in all."""
        floats = nbytes // 8 // self._threads
        source, target = np.ones((2, self._threads, floats), np.float32)
        repeats = max(1, _STREAMED_BYTES // nbytes)

        def work(thread: int) -> None:
            buffers = source[thread].ctypes, target[thread].ctypes
            self._library.stream(*buffers, ctypes.c_size_t(floats), ctypes.c_long(repeats))

        return repeats * nbytes / self._on_all_threads(work)
