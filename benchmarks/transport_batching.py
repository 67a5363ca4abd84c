"""ResNet-18 for 16 callers on one device, with batching on and off, and what limits each.

Callers first send as fast as they are answered. In the last rows they send at random moments, at a
rate that the server without batching can bear. Near its limit, p99 depends more on the draw of
moments than on the server, so both servers get the same ones.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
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
from tests.support.server import ServerProcess, running_server

PROCESSES = 8  # one Python process of callers would be the limit itself
EQUAL_LOAD = 0.8  # of the most calls a second without batching
TURN_SECONDS = 1.0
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


def calling(client: cs.Client, x: np.ndarray, end: float, seed: str, rate: float = 0) -> Load:
    """With a `rate` for all callers together, a call's time counts from when it was due."""
    load, due, chance = Load(), time.perf_counter(), random.Random(seed)
    if rate:  # or all callers would begin at once
        due += chance.expovariate(rate / CALLERS)
    while due < end:
        time.sleep(max(0, due - time.perf_counter()))
        _note(load, due, client.run_detailed("layer", x))
        due = due + chance.expovariate(rate / CALLERS) if rate else time.perf_counter()
    return load


def streaming(client: cs.Client, x: np.ndarray, end: float, _seed: str) -> Load:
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


def _callers(
    caller, address: str, shared: bool, data: np.ndarray, seconds: float, seed: str
) -> list[Load]:
    client, count = _client(address, shared), CALLERS // PROCESSES
    x = client.empty(data.shape) if shared else np.empty_like(data)
    x[...] = data
    end = time.perf_counter() + seconds
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda it: caller(client, x, end, f"{seed} {it}"), range(count)))


def _cpu_seconds(pid: int) -> np.ndarray:
    """Of the main thread, which is the event loop, and of the whole process."""
    files = (Path(f"/proc/{pid}/task/{pid}/stat"), Path(f"/proc/{pid}/stat"))
    ticks = [sum(map(int, it.read_text().rpartition(")")[2].split()[11:13])) for it in files]
    return np.array(ticks) / os.sysconf("SC_CLK_TCK")


class Tally:
    """One row: a server's calls, and the time that they took it."""

    def __init__(self, pool, server, x: np.ndarray) -> None:
        self._pool, self._server, self._x = pool, server, x
        self.load, self._cpu = Load(), np.zeros(2)

    def add(self, caller, shared: bool, seconds: float, turn: int = 0) -> None:
        server = self._server
        before, began = _cpu_seconds(server.process.pid), time.perf_counter()
        asked = _callers, caller, server.address, shared, self._x, seconds
        futures = [self._pool.submit(*asked, f"{turn} {it}") for it in range(PROCESSES)]
        for part in itertools.chain.from_iterable(it.result() for it in futures):
            self.load.extend(part)
        self.load.elapsed += time.perf_counter() - began
        self._cpu += _cpu_seconds(server.process.pid) - before

    def cells(self) -> list[str]:
        load = self.load
        loop, cores = self._cpu / load.elapsed
        batch, queue, device = map(fmean, zip(*load.results, strict=True))
        return [
            f"{load.calls_per_second:.0f}",
            *(f"{load.percentile(it) * 1e3:.1f}" for it in (50, 99)),
            f"{batch:.1f}",
            *(f"{it * 1e3:.2f}" for it in (queue, device)),
            f"{loop:.0%}",
            f"{cores:.1f}",
        ]


def compare(
    servers: dict[str, ServerProcess], x: np.ndarray, seconds: float, warm_up: float
) -> None:
    """`servers` has one with batching "off" and one with it "on"."""
    print_header(COLUMNS, labels=2)
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        for batching, server in servers.items():
            Tally(pool, server, x).add(streaming, True, warm_up if batching == "on" else 0.5)

        def row(callers: str, caller, shared: bool) -> float:
            """The servers take turns. Returns the calls a second without batching."""
            tallies = {batching: Tally(pool, server, x) for batching, server in servers.items()}
            for turn in range(max(1, round(seconds / TURN_SECONDS))):
                for tally in tallies.values():
                    tally.add(caller, shared, TURN_SECONDS, turn)
            for batching, tally in tallies.items():
                print_row([batching, callers, *tally.cells()])
            return tallies["off"].load.calls_per_second

        row("streams, shared memory", streaming, True)
        row("calls, shared memory", calling, True)
        most = row("calls, TCP", calling, False)
        row("calls, TCP, equal load", partial(calling, rate=EQUAL_LOAD * most), False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=4.0, help="for each row")
    parser.add_argument("--warm-up", type=float, default=30.0, help="seconds to plan batches in")
    arguments = parser.parse_args()
    with ExitStack() as held:
        folder, servers = Path(held.enter_context(tempfile.TemporaryDirectory())), {}
        model, x = resnet18(folder)
        options = {"precision": arguments.precision, "policy": arguments.device}
        flags = "--devices", arguments.device, "--tune-share", 0, "--cache-dir", default_cache_dir()
        for batching, flag in (("off", "--no-batching"), ("on", "--batching")):
            own = flag, "--shared-memory-socket", folder / f"{batching}.sock"
            server = servers[batching] = held.enter_context(running_server(folder, *flags, *own))
            with server.client() as client:
                client.register("layer", cs.from_onnx(model), **options)
                client.run("layer", x)
        compare(servers, x, arguments.seconds, arguments.warm_up)


if __name__ == "__main__":
    main()
