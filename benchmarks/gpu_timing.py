"""Timing on an NVIDIA card, ours and PyTorch's alike."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.gpu_turns import card_turn
from benchmarks.tables import write_json

Timer = Callable[[int], float]  # from a number of runs to the seconds of all

_ROUNDS, _ROUND_SECONDS = 3, 4e-3


def layouts(precision: str, tensor_cores_busy: bool) -> list[torch.memory_format]:
    """Those worth trying. cuDNN's tensor cores read NHWC, so NCHW only adds transposes there."""
    only_nhwc = precision != "fp32" and tensor_cores_busy
    return [torch.channels_last, *([] if only_nhwc else [torch.contiguous_format])]


def captured(launch: Callable[[], object], times: int = 1) -> tuple[torch.cuda.CUDAGraph, object]:
    """A CUDA graph of so many launches, and the last one's result."""
    torch.backends.cudnn.benchmark = True
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with card_turn(), torch.no_grad():
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            launch()  # benchmark mode makes its choices here
            stream.synchronize()
            graph.capture_begin()
            for _ in range(times):
                result = launch()
            graph.capture_end()
        torch.cuda.synchronize()
    return graph, result


def graph_timer(graph: torch.cuda.CUDAGraph, times: int = 1) -> Timer:
    def seconds(runs: int) -> float:
        replays = math.ceil(runs / times)
        began = time.perf_counter()
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) * runs / (replays * times)

    return seconds


def best_rounds(timers: Mapping[object, Timer], least: int) -> dict[object, float]:
    """Seconds of one run, in each timer's best round of at least `least`. They take turns."""
    runs = {
        name: max(least, round(_ROUND_SECONDS / min(timer(2), timer(2)) * 2))
        for name, timer in timers.items()
    }
    rounds = [{it: timers[it](n) / n for it, n in runs.items()} for _ in range(_ROUNDS)]
    return {name: min(it[name] for it in rounds) for name in timers}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="fast")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes")
    parser.add_argument("--json", type=Path)


def collected(outcomes: Iterable[object], path: Path | None) -> list:
    """The results among them. Failures are printed, and end the benchmark with status 1."""
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{(card := torch.cuda.get_device_name())}, {versions}")
    outcomes = list(outcomes)
    results = [it for it in outcomes if not isinstance(it, Exception)]
    write_json(path, {"card": card, "versions": versions, "rows": list(map(asdict, results))})
    if failures := [str(it) for it in outcomes if isinstance(it, Exception)]:
        sys.exit("\n".join(failures))
    return results
