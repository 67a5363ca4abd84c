"""A 1080p filter through a server's shared memory, beside OpenCV in process plus one tiny call."""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import convserve as cs
from benchmarks import machine
from benchmarks.filter_jobs import FAMILIES, Job, jobs
from benchmarks.filters import hopeful_peers, picture
from benchmarks.tables import milliseconds, print_header, print_row
from benchmarks.timing import interleaved, median_seconds
from tests.support.server import running_server


def measure(client: cs.Client, job: Job, source: np.ndarray, rounds: int) -> tuple[float, float]:
    """Our seconds, and the best peer's with a tiny call's."""
    client.register("filter", job.filter, replace=True)
    y = client.run("filter", source)
    x, out = client.empty(source.shape, source.dtype), client.empty(y.shape, y.dtype)
    x[...] = source
    dot, echo = client.empty((1,), np.float32), client.empty((1,), np.float32)
    calls = {name: partial(job.peers[name], source, y) for name in hopeful_peers(job, source, y)}
    calls["ours"] = partial(client.run, "filter", x, out=out)
    calls["tiny"] = partial(client.run, "tiny", dot, out=echo)
    seconds = interleaved({k: partial(median_seconds, it, 0.02) for k, it in calls.items()}, rounds)
    return seconds.pop("ours"), seconds.pop("tiny") + min(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[3, 5, 15])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cv2.setNumThreads(options.threads)
    print(f"{machine.describe()}; OpenCV {cv2.__version__}; ms\n")
    print_header(["kernel", "input", "ours", "peer and a tiny call", "speed-up"], labels=2)
    with TemporaryDirectory() as folder:
        flags = "--devices", "cpu", "--cpu-threads", str(options.threads), "--tune-share", "0"
        flags += "--shared-memory-socket", f"{folder}/memory.sock"
        with (
            running_server(Path(folder), *flags) as server,
            server.client(shared_memory=True) as client,
        ):
            client.register("tiny", cs.Filter([1]))
            for family, colours in product(FAMILIES[:-1], ("grey", "rgb")):
                for job in jobs(family, "uint8", options.widths):
                    ours, theirs = measure(
                        client, job, picture("1080p", colours, "uint8"), options.rounds
                    )
                    times = map(milliseconds, (ours, theirs))
                    print_row(
                        [
                            f"{family} {job.width}",
                            f"{colours} uint8",
                            *times,
                            f"{theirs / ours:.2f}",
                        ]
                    )


if __name__ == "__main__":
    main()
