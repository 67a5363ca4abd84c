"""Mixed calls while layers change and a device keeps failing. Every result is checked.

python -m tests.stress.soak --calls 1000000 --shapes 2000
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from convserve.errors import DeadlineExceeded, NotFound
from tests.stress.faulty_server import DEVICE_TIMEOUT
from tests.support.filters import correlate, small_layer, whole_numbers
from tests.support.server import running_server

CALLERS, NAMES, VERSIONS, CHANNELS, INPUTS = 4, 4, 16, 2, 32
KINDS = "plain", "nhwc", "half", "weights"
HOT_SHAPES, FRAMES = 4, 64
# How often a caller does each thing next. A stream is FRAMES calls.
SHARES = {"call": 600, "shared": 200, "hurried": 40, "stream": 100, "change": 2}
SAMPLES = 40
LEVEL = 1.05  # the last quarter's resident memory, to the second quarter's


@contextmanager
def soaked_server(*flags, echoes=0):
    launcher = sys.executable, "-m", "tests.stress.faulty_server"
    with tempfile.TemporaryDirectory() as folder:
        own = "--shared-memory-socket", f"{folder}/shm", "--device-timeout", DEVICE_TIMEOUT
        with running_server(
            folder, *own, *flags, launcher=launcher, env={"SOAK_ECHOES": str(echoes)}
        ) as server:
            yield server


class Soak:
    def __init__(self, server, client, shared, calls, shapes, seed):
        self.server, self.client, self.shared = server, client, shared
        self.resident, self.used = [], set()
        side = int((shapes / 2) ** 0.5) + 1
        every = itertools.product((1, 2), [CHANNELS], range(1, side + 1), range(1, side + 1))
        self.shapes = random.Random(seed).sample(list(every), shapes)
        self.hot = [(1, CHANNELS, 6, 5 + index) for index in range(HOT_SHAPES)]
        self.cold, self.cold_share = itertools.cycle(self.shapes), 12 * shapes / calls
        self.layers = [small_layer(index, CHANNELS) for index in range(VERSIONS)]
        self.input = cache(whole_numbers)
        self.expected = cache(lambda layer, *x: correlate(self.layers[layer], self.input(*x)))
        # By version. Half of them run on the faulty device whenever it is up.
        self.numbers = {self.register(f"layer{it % NAMES}", it): it for it in range(VERSIONS)}

    def register(self, name, number):
        policy = "prefer-gpu" if number // NAMES % 2 else "cpu"
        return self.client.register(name, self.layers[number], policy=policy, replace=True).version

    def caller(self, seed, calls, samples):
        chance, tally = random.Random(seed), Counter()
        places = {shape: self.shared.empty((2, *shape)) for shape in self.hot}
        while tally["calls"] < calls:
            name = f"layer{chance.randrange(NAMES)}"
            (action,) = chance.choices(list(SHARES), SHARES.values())
            try:
                getattr(self, f"do_{action}")(name, chance, tally, places)
            except NotFound:
                self.register(name, chance.randrange(VERSIONS))
            if samples and len(self.resident) <= samples * tally["calls"] / calls:
                self.resident.append(self.server.resident_bytes())
        return tally

    def check(self, reply, y, key, tally, own=None):
        number = self.numbers[reply.version] if own is None else own
        error = np.abs(y - self.expected(number, *key)).max()
        assert error < 0.1, f"a call at {key} by {reply.algorithms} is out by {error}"
        tally["calls"] += 1
        tally["batched"] += reply.batch_size > 1
        tally["on the faulty device"] += reply.device != "cpu"

    def do_call(self, name, chance, tally, _):
        cold = chance.random() < self.cold_share
        key = next(self.cold) if cold else chance.choice(self.hot), chance.randrange(INPUTS)
        x, kind = self.input(*key), chance.choice(KINDS)
        own = chance.randrange(VERSIONS) if kind == "weights" else None
        sent, options = {
            "nhwc": (x.transpose(0, 2, 3, 1), {"layout": "nhwc"}),
            "half": (x.astype(np.float16), {"dtype": "float16"}),
            "weights": (x, {"weight": self.layers[own or 0].weight}),
        }.get(kind, (x, {}))
        reply = self.client.run_detailed(name, sent, **options)
        y = reply.output.transpose(0, 3, 1, 2) if kind == "nhwc" else reply.output
        self.check(reply, y, key, tally, own)
        self.used.add(key[0])

    def do_shared(self, name, chance, tally, places, timeout=None):
        key = chance.choice(self.hot), chance.randrange(INPUTS)
        x, out = places[key[0]]
        x[...] = self.input(*key)
        self.check(self.shared.run_detailed(name, x, out=out, timeout=timeout), out, key, tally)
        tally["through shared memory"] += 1

    def do_hurried(self, name, chance, tally, places):
        """Its late result would spoil the next one in the same `out`."""
        try:
            self.do_shared(name, chance, tally, places, chance.uniform(0, 0.005))
        except DeadlineExceeded:
            tally["timed out"] += 1
            self.do_shared(name, chance, tally, places)

    def do_stream(self, name, chance, tally, _):
        shape = chance.choice(self.hot)
        keys = [(shape, chance.randrange(INPUTS)) for _ in range(FRAMES)]
        results = self.client.stream(name, [self.input(*key) for key in keys])
        for key, result in zip(keys, results, strict=True):
            self.check(result.reply, result.output, key, tally)
            tally["streamed"] += 1

    def do_change(self, name, chance, tally, _):
        kind = chance.choice(["replacements"] * 3 + ["rollbacks"] * 2 + ["deletions"])
        with suppress(NotFound):
            if kind == "replacements":
                self.register(name, chance.randrange(VERSIONS))
            else:
                (self.client.rollback if kind == "rollbacks" else self.client.delete)(name)
            tally[kind] += 1


def soak(server, calls, shapes, seed):
    with (
        server.client() as client,
        server.client(shared_memory=True) as shared,
        ThreadPoolExecutor(CALLERS) as threads,
    ):
        run = Soak(server, client, shared, calls, shapes, seed)
        seeds, samples = range(seed, seed + CALLERS), [SAMPLES] + [0] * (CALLERS - 1)
        tally = sum(
            threads.map(run.caller, seeds, [calls // CALLERS] * CALLERS, samples), Counter()
        )
    quarters = [statistics.median(it) for it in np.array_split(run.resident, 4)]
    metrics = server.metrics()
    return {
        **tally,
        "shapes": len(run.used),
        "calls in the server": metrics.total(
            "convserve_phase_duration_seconds_count", phase="compute"
        ),
        "device faults": metrics.total("convserve_device_faults_total"),
        "evictions": metrics.total("convserve_evictions_total"),
        "resident MB by quarter": [round(float(it) / 1e6, 1) for it in quarters],
        "level": bool(quarters[3] <= LEVEL * quarters[1]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--shapes", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--echoes", type=int, default=0, help="more calls for each, from inside")
    options = vars(parser.parse_args())
    # Few enough Plans that their cache is full early on, and its filling is not taken for a leak.
    with soaked_server(
        "--max-plans", 128, "--tune-share", 0, "--queue-calls", 1024, echoes=options.pop("echoes")
    ) as server:
        report = soak(server, **options)
    print("no wrong result:", report)
    raise SystemExit(not report["level"])
