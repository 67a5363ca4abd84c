"""ResNet-18 for 16 callers on one device, with batching on and off, and what limits each."""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np

import convserve as cs
from benchmarks.tables import print_header, print_row
from benchmarks.transport import CALLERS, resnet18
from convserve.cli.commands.bench_load import Load, drive
from tests.support.server import running_server

PROCESSES = 4  # one Python process of callers would be the limit itself
COLUMNS = (
    "batching",
    "transport",
    "calls/s",
    "p50 ms",
    "p99 ms",
    "mean batch",
    "queue ms",
    "device ms a call",
    "event loop busy",
    "server cores",
)


@cache
def _client(address: str, shared: bool) -> cs.Client:
    return cs.Client(address, shared_memory=shared)


def _call_for(address: str, shared: bool, data: np.ndarray, seconds: float) -> Load:
    client = _client(address, shared)
    x = client.empty(data.shape) if shared else np.empty_like(data)
    x[...] = data

    def call() -> tuple[int, float, float]:
        reply = client.run_detailed("layer", x)
        phases = reply.phases
        on_device = phases.upload + phases.compute + phases.download
        return reply.batch_size, phases.queue, on_device / reply.batch_size

    return drive([call] * (CALLERS // PROCESSES), seconds)


def _cpu_seconds(pid: int) -> np.ndarray:
    """Of the main thread, which is the event loop, and of the whole process."""
    files = (Path(f"/proc/{pid}/task/{pid}/stat"), Path(f"/proc/{pid}/stat"))
    ticks = [sum(map(int, it.read_text().rpartition(")")[2].split()[11:13])) for it in files]
    return np.array(ticks) / os.sysconf("SC_CLK_TCK")


def measure(pool, server, shared: bool, x: np.ndarray, seconds: float) -> list[str]:
    before, began = _cpu_seconds(server.process.pid), time.perf_counter()
    parts = [pool.submit(_call_for, server.address, shared, x, seconds) for _ in range(PROCESSES)]
    load = Load()
    for part in parts:
        load.extend(part.result())
    load.elapsed = time.perf_counter() - began
    loop, cores = (_cpu_seconds(server.process.pid) - before) / load.elapsed
    batch, queue, device = map(fmean, zip(*load.results, strict=True))
    times = (load.percentile(50), load.percentile(99))
    return [
        f"{load.calls_per_second:.0f}",
        *(f"{it * 1e3:.1f}" for it in times),
        f"{batch:.1f}",
        *(f"{it * 1e3:.2f}" for it in (queue, device)),
        f"{loop:.0%}",
        f"{cores:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=4.0, help="for each row")
    parser.add_argument("--warm-up", type=float, default=20.0, help="seconds to plan batches in")
    arguments = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(PROCESSES, spawn) as pool:
        folder = Path(name)
        model, x = resnet18(folder)
        options = {"precision": arguments.precision, "policy": arguments.device}
        print_header(COLUMNS, labels=2)
        for batching, warm_up in (("off", 1.0), ("on", arguments.warm_up)):
            flags = [
                "--devices",
                arguments.device,
                "--shared-memory-socket",
                folder / "shm",
            ]
            flags.append("--batching" if batching == "on" else "--no-batching")
            with running_server(folder, *flags) as server:
                with server.client() as client:
                    client.register("layer", cs.from_onnx(model), **options)
                    client.run("layer", x)
                measure(pool, server, True, x, warm_up)
                for transport, shared in (("TCP", False), ("shared memory", True)):
                    cells = measure(pool, server, shared, x, arguments.seconds)
                    print_row([batching, transport, *cells])


if __name__ == "__main__":
    main()
