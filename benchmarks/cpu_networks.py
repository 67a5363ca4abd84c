"""Whole networks on the CPU beside the peers, at batch 1: time and peak memory."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx

from benchmarks import contest
from benchmarks.engines import OURS, UNTUNED
from benchmarks.engines.process import EngineProcess
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from tests.support.networks import NETWORKS

NAMES = ("resnet18", "resnet50", "mobilenet_v2")


def deploy(engine: str, threads: int, model: Path, data: Path) -> EngineProcess:
    """Converting and tuning happen in another process, so that they do not count as memory."""
    with EngineProcess(engine, threads, model.parent) as converter:
        converted = converter.ask("convert", model)
        if engine == OURS:
            converter.ask("load", converted, data)
    process = EngineProcess(engine, threads, model.parent)
    process.ask("load", converted, data)
    return process


def measure(name: str, engines: Sequence[str], threads: int, rounds: int) -> dict:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, data = folder / f"{name}.onnx", folder / "input.npy"
        onnx.save(NETWORKS[name](), model)
        np.save(data, np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32))
        processes = [stack.enter_context(deploy(it, threads, model, data)) for it in engines]
        logits = {it.engine: it.ask("output").ravel() for it in processes}
        seconds = contest.race(processes, rounds, seconds=0.1)
        peaks = {it.engine: it.ask("peak_bytes") for it in processes}
        share = processes[0].ask("profile")["not_convolution"]
    best, scale = contest.best_peer(seconds), np.abs(logits[OURS]).max()
    return {
        "network": name,
        "seconds": seconds,
        "peak_bytes": peaks,
        "difference": {it: float(np.abs(logits[it] - logits[OURS]).max() / scale) for it in logits},
        "lead": seconds[best] / seconds[OURS],
        "memory_ratio": peaks[OURS] / peaks[best],
        "not_convolution": share,
    }


def run(names: Sequence[str], peers: Sequence[str], threads: int, rounds: int) -> dict:
    engines, rows = [OURS, UNTUNED, *peers], []
    print(f"\n{threads} thread(s), ms (peak MB of the process)\n")
    print_header(["network", *engines, "lead", "memory / fastest peer's", "not convolution"])
    for name in names:
        rows.append(row := measure(name, engines, threads, rounds))
        cells = (
            f"{milliseconds(row['seconds'][it])} ({row['peak_bytes'][it] / 1e6:.0f})"
            for it in engines
        )
        ratios = f"{row['lead']:.2f}", f"{row['memory_ratio']:.2f}"
        print_row([name, *cells, *ratios, f"{row['not_convolution']:.1%}"])
    difference = np.max([list(row["difference"].values()) for row in rows])
    print(
        f"\nLead over the best peer on each: {geometric_mean(row['lead'] for row in rows):.2f} as "
        f"a geometric mean. Logits differ from ours by at most {difference:.0e} of the largest."
    )
    return {"threads": threads, "networks": rows}


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES)
    options = parser.parse_args()
    results = contest.setting(options.peers)
    peers = list(results["peers"])
    results["runs"] = [run(options.networks, peers, it, options.rounds) for it in options.threads]
    write_json(options.json, results)


if __name__ == "__main__":
    main()
