"""What a light caller feels of a heavy neighbour, and what that costs the neighbour.

    python -m benchmarks.neighbours

The light caller is a process of its own, and calls a tiny layer 20 times a second. Its calls
beside each neighbour are set against those that it makes on the idle server in between.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

import convserve as cs
from benchmarks import machine
from benchmarks.tables import milliseconds, print_header, print_row
from tests.support.server import running_server

PERIOD_SECONDS = 0.05
MOST_RISE_SECONDS, LEAST_SPEED = 5e-3, 0.85
RANDOM = np.random.default_rng(0)

Work = Callable[[], object]


def light_caller(address: str, pipe) -> None:
    """Calls from one message to the next, and then sends its calls' times."""
    x = np.ones((1, 1, 32, 32), np.float32)
    with cs.Client(address) as client:
        client.register("light", cs.Conv2d(np.ones((1, 1, 3, 3))))
        for _ in range(20):
            client.run("light", x)
        pipe.send([])
        while pipe.recv():
            times = []
            while not pipe.poll(PERIOD_SECONDS - (times[-1] % PERIOD_SECONDS if times else 0)):
                began = time.perf_counter()
                client.run("light", x)
                times.append(time.perf_counter() - began)
            pipe.recv()
            pipe.send(times)


def kernel(client: cs.Client) -> Work:
    """One convolution, of a picture so tall that it takes about 2 s."""
    weight = RANDOM.standard_normal((128, 128, 15, 15))
    client.register("heavy", cs.Conv2d(weight, padding=7), precision="fp32-strict")
    x = np.ones((1, 128, 32, 128), np.uint8)
    rows = round(32 * 2 / client.run_detailed("heavy", x).phases.compute)
    x = np.ones((1, 128, rows, 128), np.uint8)
    return lambda: client.run("heavy", x, dtype="uint8")


def registration(client: cs.Client) -> Work:
    """Of 300 MB."""
    layer = cs.Conv2d(np.ones((8192, 9216, 1, 1), np.float32))

    def work() -> None:
        client.register("large", layer)
        client.delete("large")

    return work


def search(client: cs.Client) -> Work:
    """At full effort, each time at a new size."""
    client.register("tuned", cs.Conv2d(RANDOM.standard_normal((64, 64, 3, 3)), padding=1))
    widths = itertools.count(96)
    return lambda: client.tune("tuned", [(1, 64, 96, next(widths))], effort="full")


def flood(client: cs.Client) -> Work:
    """Calls to a network of 60 nodes, each at a new shape and given up after 10 ms."""
    convs = (cs.Conv2d(RANDOM.standard_normal((9 + n, 8 + n, 3, 3)), padding=1) for n in range(60))
    nodes = [cs.Node(f"n{n + 1}", conv, f"n{n}") for n, conv in enumerate(convs)]
    client.register("net", cs.Pipeline("n0", nodes, "n60"))
    sizes = itertools.product(range(8, 100), range(8, 40))

    def work() -> None:
        for size in itertools.islice(sizes, 100):
            with suppress(cs.Error):
                client.run("net", np.ones((1, 8, *size), np.uint8), timeout=0.01)

    return work


NEIGHBOURS = {it.__name__: it for it in (kernel, registration, search, flood)}


def seconds_of(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(name: str, client: cs.Client, pipe, seconds: float) -> bool:
    def with_light_calls(work: Work, times: list[float]) -> float:
        pipe.send(True)
        taken = seconds_of(work)
        pipe.send(True)
        times += pipe.recv()
        return taken

    work, idle, beside, speeds = NEIGHBOURS[name](client), [], [], []
    work()
    while len(beside) < seconds / PERIOD_SECONDS:
        alone = seconds_of(work)
        speeds.append(alone / with_light_calls(work, beside))
        with_light_calls(lambda alone=alone: time.sleep(alone / 2), idle)
    before, after = (np.percentile(times, 99) for times in (idle, beside))
    speed = statistics.median(speeds)
    cells = map(milliseconds, (statistics.median(beside), before, after, max(after - before, 0)))
    print_row((name, len(beside), *cells, f"{speed:.0%}"))
    return after - before <= MOST_RISE_SECONDS and speed >= LEAST_SPEED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=NEIGHBOURS, default=list(NEIGHBOURS))
    parser.add_argument("--seconds", type=float, default=15.0, help="of light calls beside each")
    arguments = parser.parse_args()
    print(machine.describe(), end="\n\n")
    times = "p50 beside it", "p99 idle", "p99 beside it", "rise"
    print_header(("neighbour", "calls", *(f"{it}, ms" for it in times), "neighbour's speed"))
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(folder, "--devices", "cpu", "--tune-share", 0) as server,
        server.client() as client,
    ):
        spawn = multiprocessing.get_context("spawn")
        pipe, theirs = spawn.Pipe()
        spawn.Process(target=light_caller, args=(server.address, theirs), daemon=True).start()
        pipe.recv()
        held = [measure(name, client, pipe, arguments.seconds) for name in arguments.cases]
        pipe.send(False)
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
