"""`cs.Filter`, untuned, in process, beside the fastest of OpenCV, SciPy and NumPy at each job."""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np
import scipy
from skimage import data

import convserve as cs
from benchmarks import machine
from benchmarks.filter_jobs import FAMILIES, PICTURES, SAMPLES, Job, jobs
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from benchmarks.timing import interleaved, median_seconds

_HOPELESS = 2.5  # times the best peer's time on a part of the input


def picture(size: str, colours: str, dtype: str) -> np.ndarray:
    rgb = cv2.resize(data.coffee(), PICTURES[size][::-1])
    return (rgb if colours == "rgb" else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)).astype(dtype)


def inputs(family: str, options: argparse.Namespace) -> Iterator[tuple[str, np.ndarray]]:
    if family == "fir":
        yield f"{SAMPLES} float32", np.random.default_rng(0).standard_normal(SAMPLES, np.float32)
        return
    for parts in product(options.sizes, options.colours, options.dtypes):
        yield " ".join(parts), picture(*parts)


def hopeful_peers(job: Job, x: np.ndarray, y: np.ndarray) -> list[str]:
    part = len(x) // 8
    seconds = {
        name: median_seconds(partial(peer, x[:part], y[:part]), 0, 1)
        for name, peer in job.peers.items()
    }
    return [name for name, it in seconds.items() if it <= _HOPELESS * min(seconds.values())]


def measure(job: Job, x: np.ndarray, threads: int, rounds: int) -> dict:
    """OpenCV is given its result's array, which spares it the first touch of fresh memory."""
    cv2.setNumThreads(threads)
    run = cs.prepare(job.filter, threads=threads, tune="off")
    y = np.empty_like(run(x))
    calls = {name: partial(job.peers[name], x, y) for name in hopeful_peers(job, x, y)}
    timers = {name: partial(median_seconds, it, 0.01, 1) for name, it in calls.items()}
    seconds = interleaved(timers | {"": partial(median_seconds, partial(run, x), 0.01, 1)}, rounds)
    ours, peer = seconds.pop(""), min(seconds, key=seconds.__getitem__)
    return {
        "algorithm": " ".join(run.plan.algorithms),
        "seconds": ours,
        "peer": peer,
        "peer_seconds": seconds[peer],
        "speed_up": seconds[peer] / ours,
        "apart": float(
            cv2.norm(run(x), calls[peer]().reshape(x.shape).astype(y.dtype), cv2.NORM_INF)
        ),
    }


def summarise(rows: list[dict]) -> None:
    print()
    print_header(["jobs", "threads", "geometric mean", "least"])
    families = [*dict.fromkeys(row["family"] for row in rows), "all"]
    for threads, family in product(dict.fromkeys(row["threads"] for row in rows), families):
        own = (it for it in rows if it["threads"] == threads and family in ("all", it["family"]))
        ratios = [row["speed_up"] for row in own]
        print_row([family, threads, f"{geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--widths", type=int, nargs="+", help="of the kernels, or their taps")
    parser.add_argument("--sizes", nargs="+", choices=PICTURES, default=list(PICTURES))
    parser.add_argument("--colours", nargs="+", choices=["grey", "rgb"], default=["grey", "rgb"])
    parser.add_argument("--dtypes", nargs="+", default=["uint8", "float32"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    setting = f"{machine.describe()}; OpenCV {cv2.__version__}, SciPy {scipy.__version__}"
    print(f"{setting}; ms\n")
    titles = (
        "kernel",
        "input",
        "algorithm",
        "peer",
        "threads",
        "ours",
        "theirs",
        "speed-up",
        "apart",
    )
    print_header(titles, labels=4)
    rows = []
    for threads, family in product(options.threads, options.families):
        for label, x in inputs(family, options):
            for job in jobs(family, x.dtype.name, options.widths):
                row = {"family": family, "width": job.width, "input": label, "threads": threads}
                rows.append(row := row | measure(job, x, threads, options.rounds))
                names = f"{family} {job.width}", label, row["algorithm"], row["peer"], threads
                times = map(milliseconds, (row["seconds"], row["peer_seconds"]))
                print_row([*names, *times, f"{row['speed_up']:.2f}", f"{row['apart']:.2g}"])
    summarise(rows)
    write_json(options.json, {"setting": setting, "jobs": rows})


if __name__ == "__main__":
    main()
