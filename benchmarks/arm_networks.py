"""Whole networks on Arm beside MNN and ONNX Runtime, untuned and on one thread by default.

On a board it takes timings. With --model it runs on any machine, and gives modelled cycles.
A model's input is the .npy file beside it, or else noise of the shape that it declares.
A quantised file is compared with ONNX Runtime alone, since MNN's converter fails on those.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import onnx

from benchmarks import contest
from benchmarks.arm.emulator import TOOLS, emulate
from benchmarks.arm.pricing import Prices
from benchmarks.cpu_networks import BUILT_IN, place
from benchmarks.engines import UNTUNED, installed_version
from benchmarks.engines.process import EngineProcess
from benchmarks.tables import print_header, print_row, write_json
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.runtime import host

PEERS = ("mnn", "onnxruntime")
CORES = ("cortex-a53", "cortex-a55", "cortex-a76")
Measure = Callable[[dict[str, Path], Path, str], dict[str, float]]


def timed(
    threads: int, rounds: int, files: dict[str, Path], data: Path, precision: str
) -> dict[str, float]:
    """Milliseconds, taken in turns."""
    with ExitStack() as stack:
        processes = [stack.enter_context(EngineProcess(it, threads, data.parent)) for it in files]
        for process in processes:
            process.ask("load", files[process.engine], data, precision)
        return {name: 1e3 * it for name, it in contest.race(processes, rounds, seconds=0.3).items()}


def modelled(core: str, files: dict[str, Path], data: Path, precision: str) -> dict[str, float]:
    """Millions of cycles. The peers' figures are kept, since emulation is slow."""

    def cycles(engine: str) -> float:
        ((blocks,), _) = emulate(
            core, "benchmarks.arm.guest", engine, precision, files[engine], data
        )
        return sum(Prices(core).of(blocks).values()) / 1e6

    def kept(peer: str) -> float:
        model = hashlib.sha256(data.with_name("model.onnx").read_bytes()).hexdigest()[:16]
        own = precision if peer == "mnn" else "fp32"
        path = TOOLS / f"{peer}-{installed_version(peer)}-{core}-{own}-{model}.txt"
        if not path.exists():
            path.write_text(str(cycles(peer)))
        return float(path.read_text())

    return {it: cycles(it) if it == UNTUNED else kept(it) for it in files}


def is_quantised(model: Path) -> bool:
    return any("QuantizeLinear" in node.op_type for node in onnx.load(model).graph.node)


def compare(
    source: str, peers: Sequence[str], precisions: Sequence[str], measure: Measure
) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        (model, data), files, rows = place(source, Path(folder)), {}, []
        in_int8 = is_quantised(model)
        rivals = ["onnxruntime"] if in_int8 else peers
        for engine in (UNTUNED, *rivals):
            with EngineProcess(engine, 1, model.parent) as converter:
                files[engine] = converter.ask("convert", model)
        for precision in ["int8"] if in_int8 else precisions:
            found = measure(files, data, "fp32" if in_int8 else precision)
            name, speed_up = Path(source).stem, min(found[it] for it in rivals) / found[UNTUNED]
            figures = (f"{found[it]:.1f}" if it in found else "" for it in (UNTUNED, *peers))
            print_row([name, precision, *figures, f"{speed_up:.2f}"])
            rows.append({"model": name, "precision": precision, "speed_up": speed_up, **found})
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=BUILT_IN, help="ONNX files with one input")
    parser.add_argument("--model", dest="core", choices=CORES, help="model this core")
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "fp16"])
    parser.add_argument("--threads", type=int, default=1, help="for timings")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    results = contest.setting(options.peers)
    if options.core:
        has_half, measure = options.core != "cortex-a53", partial(modelled, options.core)
        about = f"Millions of cycles, modelled as a {options.core}"
    else:
        has_half = "fp16" in CpuDevice(threads=1).info.features
        measure = partial(timed, options.threads, options.rounds)
        about = f"Milliseconds on {options.threads} thread(s) of {host.processor_name()}"
    precisions = options.precisions or ["fp32", "fp16"][: 1 + has_half]
    print(f"\n{about}. ONNX Runtime has no fp16, and runs those rows in fp32.\n")
    print_header(["model", "precision", "convserve", *results["peers"], "speed-up"], labels=2)
    peers = list(results["peers"])
    rows = [row for it in options.models for row in compare(it, peers, precisions, measure)]
    for precision in dict.fromkeys(row["precision"] for row in rows):
        mean = geometric_mean(row["speed_up"] for row in rows if row["precision"] == precision)
        print(f"\nAt {precision}, {mean:.2f} times the faster peer's speed, as a geometric mean.")
    write_json(options.json, {**results, "about": about, "rows": rows})


if __name__ == "__main__":
    main()
