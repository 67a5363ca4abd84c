"""`convserve`, with a second device that runs the CPU's kernels and now and then fails or hangs.

With SOAK_ECHOES=N, each call is followed by N more to its layer from inside the server, checked
there. They pass through all but gRPC, which is nine tenths of a small call's cost.
"""

import asyncio
import os
import random
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache

import numpy as np

from convserve.cli import main
from convserve.errors import DeadlineExceeded, DeviceFault, NotFound
from convserve.scheduling.queue.job import Terms
from convserve.server import app
from convserve.server.runner import Target
from tests.support.filters import correlate, small_input
from tests.support.puppets import Rig

FAULT_SHARE, HANG_SHARE = 1 / 2000, 1 / 20_000
DEVICE_TIMEOUT = 1.0


def misbehave(_):
    if (draw := random.random()) < HANG_SHARE:
        time.sleep(2 * DEVICE_TIMEOUT)
    elif draw < FAULT_SHARE:
        raise DeviceFault("an injected fault.")


def add_echoes(core, count):
    run, inputs, layers = core.runner.run, [small_input(seed) for seed in range(count)], {}
    expected = lru_cache(4096)(lambda digest, at: correlate(layers[digest], inputs[at]))

    def added(version, added=core.added):
        layers[version.digest] = version.pipeline.layer
        added(version)

    async def echo(name, at):
        now = time.monotonic()
        terms = Terms(now, now + (random.uniform(0, 1e-3) if at == 0 else 600), streamed=True)
        with suppress(NotFound, DeadlineExceeded):
            result = await run(Target(name), inputs[at], terms)
            assert np.abs(result.outputs["output"] - expected(result.version, at)).max() < 0.1

    async def run_and_echo(target, *arguments):
        result = await run(target, *arguments)
        await asyncio.gather(*(echo(target.name, at) for at in range(count)))
        return result

    core.added, core.runner.run = added, run_and_echo


async def add_faulty_device(core):
    if echoes := int(os.environ.get("SOAK_ECHOES", 0)):
        add_echoes(core, echoes)
    gpu = Rig(core, None).add_gpu()
    gpu.on_run, gpu.plans_run = misbehave, deque(maxlen=0)
    core.dispatcher.listed.set()


if __name__ == "__main__":
    app.add_opencl_devices = add_faulty_device
    main()
