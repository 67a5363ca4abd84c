"""ResNet-18 for 16 callers on one device, with batching on and off, and what limits each.

Callers first send as fast as they are answered. The last row of each server has them send at random
moments, at a rate that the server without batching can bear, so that latencies compare.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

import convserve as cs
from benchmarks.tables import print_header, print_row
from benchmarks.transport import CALLERS, resnet18
from convserve.cli.commands.bench_load import Load
from convserve.client.records import Reply
from convserve.engine.devices import default_cache_dir
from tests.support.server import running_server

PROCESSES = 8  # one Python process of callers would be the limit itself
EQUAL_LOAD = 0.8  # of the most calls a second without batching
COLUMNS = (
    "batching",
    "callers",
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


def _note(load: Load, began: float, reply: Reply) -> None:
    phases = reply.phases
    on_device = phases.upload + phases.compute + phases.download
    load.seconds.append(time.perf_counter() - began)
    load.results.append((reply.batch_size, phases.queue, on_device / reply.batch_size))


def calling(client: cs.Client, x: np.ndarray, end: float, rate: float = 0) -> Load:
    """With a `rate` for all callers together, a call's time counts from when it was due."""
    load, due = Load(), time.perf_counter()
    while due < end:
        time.sleep(max(0, due - time.perf_counter()))
        _note(load, due, client.run_detailed("layer", x))
        due = due + random.expovariate(rate / CALLERS) if rate else time.perf_counter()
    return load


def streaming(client: cs.Client, x: np.ndarray, end: float) -> Load:
    load, sent = Load(), []

    def frames():
        while (now := time.perf_counter()) < end:
            sent.append(now)
            yield x

    for result in client.stream("layer", frames()):
        if result.error:
            raise result.error
        _note(load, sent[result.id], result.reply)
    return load


def _callers(caller, address: str, shared: bool, data: np.ndarray, seconds: float) -> list[Load]:
    client, count = _client(address, shared), CALLERS // PROCESSES
    x = client.empty(data.shape) if shared else np.empty_like(data)
    x[...] = data
    end = time.perf_counter() + seconds
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: caller(client, x, end), range(count)))


def _cpu_seconds(pid: int) -> np.ndarray:
    """Of the main thread, which is the event loop, and of the whole process."""
    files = (Path(f"/proc/{pid}/task/{pid}/stat"), Path(f"/proc/{pid}/stat"))
    ticks = [sum(map(int, it.read_text().rpartition(")")[2].split()[11:13])) for it in files]
    return np.array(ticks) / os.sysconf("SC_CLK_TCK")


def measure(pool, server, x: np.ndarray, caller, shared: bool, seconds: float) -> list[str]:
    before, began = _cpu_seconds(server.process.pid), time.perf_counter()
    asked = _callers, caller, server.address, shared, x, seconds
    load, futures = Load(), [pool.submit(*asked) for _ in range(PROCESSES)]
    for part in itertools.chain.from_iterable(it.result() for it in futures):
        load.extend(part)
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
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=4.0, help="for each row")
    parser.add_argument("--warm-up", type=float, default=30.0, help="seconds to plan batches in")
    arguments = parser.parse_args()
    spawn, seconds = multiprocessing.get_context("spawn"), arguments.seconds
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(PROCESSES, spawn) as pool:
        folder, rate = Path(name), 0.0
        model, x = resnet18(folder)
        options = {"precision": arguments.precision, "policy": arguments.device}
        flags = "--devices", arguments.device, "--shared-memory-socket", folder / "shm"
        flags += "--tune-share", 0, "--cache-dir", default_cache_dir()
        print_header(COLUMNS, labels=2)
        for batching, warm_up in (("off", 0.5), ("on", arguments.warm_up)):
            flag = "--batching" if batching == "on" else "--no-batching"
            with running_server(folder, *flags, flag) as server:
                with server.client() as client:
                    client.register("layer", cs.from_onnx(model), **options)
                    client.run("layer", x)
                row = partial(measure, pool, server, x)
                row(streaming, True, warm_up)
                print_row([batching, "streams, shared memory", *row(streaming, True, seconds)])
                print_row([batching, "calls, shared memory", *row(calling, True, seconds)])
                print_row([batching, "calls, TCP", *(cells := row(calling, False, seconds))])
                rate = rate or EQUAL_LOAD * float(cells[0])
                paced = row(partial(calling, rate=rate), False, seconds)
                print_row([batching, "calls, TCP, equal load", *paced])


if __name__ == "__main__":
    main()
