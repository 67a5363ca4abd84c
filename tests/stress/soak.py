"""Mixed calls over many shapes while layers are replaced and deleted; every result is checked.

python -m tests.stress.soak --calls 100000 --shapes 2000
"""

import argparse
import itertools
import random
import statistics
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from convserve.errors import NotFound
from tests.support.filters import correlate, small_layer, whole_numbers
from tests.support.server import running_server

CALLERS, NAMES, VERSIONS, CHANNELS = 4, 4, 16, 2
KINDS = "plain", "nhwc", "half", "weights"
HOT_SHAPES = 8
ROUNDS = 3  # through all the shapes; the other calls are at a few hot ones
CHANGE_SHARE = 0.002
SAMPLES = 20
LEVEL = 1.05  # the last quarter's resident memory, to the second quarter's


class Soak:
    def __init__(self, server, client, calls, shapes, seed):
        self.server, self.client = server, client
        self.tally, self.resident, self.used = Counter(), [], set()
        side = int((shapes / 2) ** 0.5) + 1
        every = itertools.product((1, 2), [CHANNELS], range(1, side + 1), range(1, side + 1))
        self.shapes = random.Random(seed).sample(list(every), shapes)
        self.hot = list(zip(self.shapes[:HOT_SHAPES], itertools.cycle(KINDS)))
        self.cold, self.cold_share = itertools.cycle(self.shapes), ROUNDS * shapes / calls
        self.layers = [small_layer(index, CHANNELS) for index in range(VERSIONS)]
        self.by_version = {
            client.register(f"layer{index % NAMES}", layer, replace=True).version: layer
            for index, layer in enumerate(self.layers)
        }

    def caller(self, seed, calls, samples):
        chance = random.Random(seed)
        for index in range(calls):
            name = f"layer{chance.randrange(NAMES)}"
            if chance.random() < CHANGE_SHARE:
                self.change(name, chance)
            while not self.call(name, chance):
                self.client.register(name, chance.choice(self.layers), replace=True)
            if samples and index % max(1, calls // samples) == 0:
                self.resident.append(self.server.resident_bytes())

    def change(self, name, chance):
        if chance.random() < 0.5:
            self.client.register(name, chance.choice(self.layers), replace=True)
            self.tally["replacements"] += 1
        else:
            with suppress(NotFound):
                self.client.delete(name)
                self.tally["deletions"] += 1

    def call(self, name, chance):
        """False if the layer has been deleted."""
        cold = chance.random() < self.cold_share
        shape, kind = (next(self.cold), chance.choice(KINDS)) if cold else chance.choice(self.hot)
        x = whole_numbers(shape, chance.getrandbits(32))
        own = chance.choice(self.layers) if kind == "weights" else None
        sent, options = {
            "nhwc": (x.transpose(0, 2, 3, 1), {"layout": "nhwc"}),
            "half": (x.astype(np.float16), {"dtype": "float16"}),
            "weights": (x, {"weight": own and own.weight}),
        }.get(kind, (x, {}))
        try:
            reply = self.client.run_detailed(name, sent, **options)
        except NotFound:
            return False
        y = reply.output.transpose(0, 3, 1, 2) if kind == "nhwc" else reply.output
        error = np.abs(y - correlate(own or self.by_version[reply.version], x)).max()
        assert error < 0.1, f"a {kind} call at {shape} by {reply.algorithms} is out by {error}"
        self.tally["batched"] += reply.batch_size > 1
        self.used.add(shape)
        return True


def soak(server, calls, shapes, seed):
    with server.client() as client, ThreadPoolExecutor(CALLERS) as threads:
        run = Soak(server, client, calls, shapes, seed)
        seeds, samples = range(seed, seed + CALLERS), [SAMPLES] + [0] * (CALLERS - 1)
        list(threads.map(run.caller, seeds, [calls // CALLERS] * CALLERS, samples))
    quarters = [statistics.median(it) for it in np.array_split(run.resident, 4)]
    return {
        "calls": calls,
        "shapes": len(run.used),
        **run.tally,
        "evictions": server.metrics().total("convserve_evictions_total"),
        "resident MB by quarter": [round(float(it) / 1e6, 1) for it in quarters],
        "level": bool(quarters[3] <= LEVEL * quarters[1]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder, running_server(folder) as server:
        report = soak(server, **vars(parser.parse_args()))
    print("no wrong result:", report)
    raise SystemExit(not report["level"])
