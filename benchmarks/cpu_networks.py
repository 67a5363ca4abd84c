"""Whole networks on the CPU beside the peers, array in to array out: time and peak memory.

A model's input is the .npy file beside it, or else noise of the shape that it declares.
"""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx

from benchmarks import contest
from benchmarks.engines import OURS, UNTUNED
from benchmarks.engines.process import EngineFailed, EngineProcess
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from tests.support.networks import NETWORKS

BUILT_IN = ("resnet18", "resnet50", "mobilenet_v2")
_OPEN_SIDE = 224  # for a height or width that a model leaves open


def place(source: str, folder: Path) -> tuple[Path, Path]:
    """The model and its input, in a folder where the engines may write."""
    model, data = folder / "model.onnx", folder / "input.npy"
    network = NETWORKS[source]() if source in BUILT_IN else onnx.load(source)
    onnx.save(network, model)
    if (given := Path(source).with_suffix(".npy")).exists():
        shutil.copy(given, data)
    else:
        axes = network.graph.input[0].type.tensor_type.shape.dim
        shape = [it.dim_value or (_OPEN_SIDE if at else 1) for at, it in enumerate(axes)]
        np.save(data, np.random.default_rng(0).standard_normal(shape, np.float32))
    return model, data


def deploy(stack: ExitStack, engine: str, threads: int, files: dict[str, Path]) -> EngineProcess:
    """Converting and tuning happen in another process, so that they do not count as memory."""
    model, data = files["model"], files["input"]
    if engine not in files or engine == OURS:
        with EngineProcess(engine, threads, model.parent) as converter:
            files[engine] = files.get(engine) or converter.ask("convert", model)
            if engine == OURS:
                converter.ask("load", files[engine], data)
    process = stack.enter_context(EngineProcess(engine, threads, model.parent))
    process.ask("load", files[engine], data)
    return process


def agrees(actual: np.ndarray, expected: np.ndarray) -> bool:
    """A few values may differ: a detector's boxes of nearly equal score change places."""
    if actual.shape != expected.shape:
        return False
    return np.mean(np.abs(actual - expected) <= 1e-3 * np.abs(expected).max()) > 0.9


def measure(files: dict[str, Path], engines: Sequence[str], threads: int, rounds: int) -> dict:
    """A peer that cannot run the model, or whose result is not ours, is left out."""
    with ExitStack() as stack:
        processes = [deploy(stack, UNTUNED, threads, files)]
        expected = processes[0].ask("output").ravel()
        for engine in engines[1:]:
            try:
                process = deploy(stack, engine, threads, files)
                processes += [process] * bool(agrees(process.ask("output").ravel(), expected))
            except EngineFailed:
                continue
        seconds = contest.race(processes, rounds, seconds=0.1)
        peaks = {it.engine: it.ask("peak_bytes") for it in processes}
    if not seconds.keys() - {OURS, UNTUNED}:
        raise SystemExit("No peer gives our result on this model.")
    best = contest.best_peer(seconds)
    return {
        "seconds": seconds,
        "peak_bytes": peaks,
        "best_peer": best,
        "speed_up": seconds[best] / seconds[UNTUNED],
        "memory_ratio": peaks[UNTUNED] / peaks[best],
    }


def cells(row: dict, engines: Sequence[str]) -> list[str]:
    seconds, peaks = row["seconds"], row["peak_bytes"]
    each = (
        f"{milliseconds(seconds[it])} ({peaks[it] / 1e6:.0f})" if it in seconds else "-"
        for it in engines
    )
    return [*each, f"{row['speed_up']:.2f}", f"{row['memory_ratio']:.2f}"]


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("models", nargs="*", default=BUILT_IN, help="ONNX files with one input")
    parser.add_argument("--tuned", action="store_true", help="time a full search's result too")
    options = parser.parse_args()
    results = contest.setting(options.peers)
    engines = [UNTUNED, *[OURS] * options.tuned, *results["peers"]]
    runs: dict[int, list[dict]] = {threads: [] for threads in options.threads}
    print("\nms (peak MB of the process); untuned against the fastest peer\n")
    print_header(["model", "threads", *engines, "speed-up", "memory"])
    for source in options.models:
        with tempfile.TemporaryDirectory() as folder:
            files = dict(zip(("model", "input"), place(source, Path(folder)), strict=True))
            for threads, rows in runs.items():
                row = measure(files, engines, threads, options.rounds)
                rows.append({"network": Path(source).stem, **row})
                print_row([Path(source).stem, str(threads), *cells(row, engines)])
    for threads, rows in runs.items():
        ratios = [row["speed_up"] for row in rows]
        print(f"\n{threads} thread(s): geometric mean {geometric_mean(ratios):.2f}", end="")
        print(f", least {min(ratios):.2f}.")
    results["runs"] = [{"threads": threads, "networks": rows} for threads, rows in runs.items()]
    write_json(options.json, results)


if __name__ == "__main__":
    main()
