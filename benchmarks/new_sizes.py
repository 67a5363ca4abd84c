"""The first call at a new width, in warm calls at that width: in process, and through a server."""

import argparse
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

import convserve as cs
from benchmarks.tables import milliseconds, print_header, print_row
from tests.support.server import running_server


def measure(run: Callable[[np.ndarray], object], height: int, widths: Sequence[int]) -> list[str]:
    firsts, warms = [], []
    for width in widths:
        x, seconds = np.ones((1, 3, height, width), np.float32), []
        for _ in range(6):
            began = perf_counter()
            run(x)
            seconds.append(perf_counter() - began)
        firsts.append(seconds[0])
        warms.append(median(seconds[1:]))
    times = median(warms), median(firsts), max(firsts[1:])
    return [*map(milliseconds, times), f"{median(np.divide(firsts, warms)):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files that take any width")
    parser.add_argument("--height", type=int, default=48)
    parser.add_argument("--widths", type=int, nargs=3, default=(128, 320, 3), help="as a range")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    widths = list(range(*options.widths))
    random.Random(0).shuffle(widths)
    print_header(["model", "through", "warm ms", "first ms", "slowest ms", "warm calls"], labels=2)
    for path in options.models:
        pipeline = cs.from_onnx(path)
        run = cs.prepare(pipeline, threads=options.threads)
        print_row([path.stem, "prepare", *measure(run, options.height, widths)])
        flags = "--devices", "cpu", "--cpu-threads", str(options.threads)
        with (
            tempfile.TemporaryDirectory() as folder,
            running_server(Path(folder), *flags) as server,
            server.client() as client,
        ):
            client.register("model", pipeline)
            call = partial(client.run, "model")
            print_row([path.stem, "a server", *measure(call, options.height, widths)])


if __name__ == "__main__":
    main()
