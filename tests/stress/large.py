"""Shows that the default limits admit an 8K float image and a 500 MB model, given the memory.

python -m tests.stress.large --rows 4320 --megabytes 500
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np

import convserve as cs
from tests.support.server import running_server


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)


def image(folder, rows):
    with running_server(folder, "--devices", "cpu") as server, server.client() as client:
        client.register("sum", cs.Conv2d(np.ones((3, 1, 3, 3)), groups=3, padding=1))
        y = client.run("sum", np.ones((1, 3, rows, rows * 16 // 9), np.float32))
        assert (y[..., 1:-1, 1:-1] == 9).all() and (y[..., 0, 0] == 4).all()
        return {"image MB": round(y.nbytes / 1e6), "peak MB": peak_megabytes(server)}


def model(folder, megabytes):
    """Registered and run, then loaded and run by a second server."""
    side = int((megabytes * 1e6 / 4) ** 0.5) + 1
    peaks = []
    for restarted in (False, True):
        with running_server(folder, "--devices", "cpu") as server, server.client() as client:
            if not restarted:
                client.register("wide", cs.Conv2d(np.ones((side, side, 1, 1), np.float32)))
            assert (client.run("wide", np.ones((1, side, 1, 1), np.float32)) == side).all()
            peaks.append(peak_megabytes(server))
    return {"model MB": round(4 * side**2 / 1e6), "peak MB, registering and loading": peaks}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4320)
    parser.add_argument("--megabytes", type=float, default=500)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(image(folder, sizes.rows), model(folder, sizes.megabytes), sep="\n")
