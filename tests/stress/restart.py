"""Idle memory, and the time from starting a server to a stored, tuned ResNet-18's first result.

python -m tests.stress.restart --restarts 5
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

import convserve as cs
from tests.support.networks import resnet18
from tests.support.server import eventually, running_server

MOST_IDLE_MB, MOST_SECONDS = 120, 2.0


def restart(folder, restarts):
    x, seconds = np.ones((1, 3, 224, 224), np.float32), []
    with running_server(folder) as server, server.client() as client:
        client.devices()
        idle = server.resident_bytes() / 1e6
        client.register("resnet18", cs.from_onnx(resnet18()), tune_shapes=[x.shape])
        eventually(lambda: server.events("layer_prepared"))
        logits = client.run("resnet18", x)
    for _ in range(restarts):
        started = time.monotonic()
        with running_server(folder) as server, server.client() as client:
            again = client.run("resnet18", x)
            seconds.append(time.monotonic() - started)
            np.testing.assert_allclose(again, logits, atol=1e-4 * np.abs(logits).max())
            eventually(lambda: server.events("layer_prepared"))
            assert server.metrics().total("convserve_tuning_candidates_total") == 0
            loaded = server.resident_bytes() / 1e6
    return idle, loaded, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restarts", type=int, default=5)
    with tempfile.TemporaryDirectory() as folder:
        idle, loaded, seconds = restart(folder, **vars(parser.parse_args()))
    print(f"resident: {idle:.0f} MB idle, {loaded:.0f} MB with ResNet-18")
    print("seconds to the first result:", *(f"{it:.2f}" for it in seconds))
    raise SystemExit(idle > MOST_IDLE_MB or statistics.median(seconds) > MOST_SECONDS)
