"""Whole networks on an NVIDIA GPU beside PyTorch: python -m benchmarks.gpu_network

From a float32 host array to another, and again without the copies. PyTorch replays a CUDA graph,
with cuDNN's benchmark mode, its batch normalisations folded, and channels last. In fp32, and at
batch 1, it has the better of its two layouts.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import convserve as cs
from benchmarks import gpu_timing
from benchmarks.gpu_models import MODELS, build
from benchmarks.gpu_turns import measured, own_time
from benchmarks.tables import milliseconds, print_header, print_row

# The first image's error, as a share of its result, both as root mean squares. Seeded networks
# magnify rounding far more in a few values than trained ones do.
_TOLERANCES = {"fp32": 1e-3, "tf32": 3e-2, "fp16": 3e-2}


class Times(NamedTuple):
    call: float
    kernels: float


@dataclass
class Result:
    model: str
    batch: int
    precision: str
    launches: int
    tuning: float  # seconds, like the times
    untuned: Times
    tuned: Times
    pytorch: Times


def imported(model: torch.nn.Module, x: np.ndarray) -> cs.Pipeline:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        example = (torch.from_numpy(x[:1]),)
        names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(model, example, path, dynamo=False, opset_version=17, **names)
        return cs.from_onnx(path)


def repeated(call: Callable[[], object]) -> gpu_timing.Timer:
    def seconds(runs: int) -> float:
        began = time.perf_counter()
        for _ in range(runs):
            call()
        return time.perf_counter() - began

    return seconds


def pytorch_timers(
    model: torch.nn.Module, x: np.ndarray, precision: str, layout: torch.memory_format
) -> tuple[gpu_timing.Timer, gpu_timing.Timer]:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    on_card = copy.deepcopy(model).to("cuda", dtype, memory_format=layout)
    given = torch.from_numpy(x).cuda()
    graph, result = gpu_timing.captured(
        lambda: on_card(given.to(dtype, memory_format=layout)).float()
    )

    def call(kept: object = on_card) -> np.ndarray:
        given.copy_(torch.from_numpy(x))
        graph.replay()
        return result.cpu().numpy()

    return repeated(call), gpu_timing.graph_timer(graph)


def prepare(name: str, batch: int, precision: str, tune: str) -> Callable[[], Result]:
    model, side = build(name)
    x = np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)
    pipeline, expected = imported(model, x), model(torch.from_numpy(x[:1])).numpy()
    runs, timers = {}, {}
    for level in dict.fromkeys(("off", tune)):
        began = own_time()
        run = runs[level] = cs.prepare(pipeline, device="opencl", precision=precision, tune=level)
        error = np.linalg.norm(run(x)[:1] - expected) / np.linalg.norm(expected)
        if not error <= _TOLERANCES[precision]:
            raise ValueError(f"{name} at batch {batch} is off by {error:.2g}.")
        tuning = 0.0 if level == "off" else own_time() - began
        timers[level] = repeated(partial(run, x)), run.replay
    layouts = gpu_timing.layouts(precision, tensor_cores_busy=batch > 1)
    timers |= {it: pytorch_timers(model, x, precision, it) for it in layouts}

    def measure() -> Result:
        calls, kernels = (
            gpu_timing.best_rounds({it: pair[side] for it, pair in timers.items()}, 8 // batch + 2)
            for side in (0, 1)
        )
        theirs = Times(*(min(map(it.get, layouts)) for it in (calls, kernels)))
        ours = (Times(calls[level], kernels[level]) for level in ("off", tune))
        return Result(name, batch, precision, len(runs[tune].plan.kernels), tuning, *ours, theirs)

    return measure


def report(results: list[Result]) -> None:
    print("\nms, with the copies / without\n")
    titles = "untuned", "tuned", "PyTorch", "speed ratio", "launches", "tuning, s"
    print_header(("model", "precision", "batch", *titles), labels=2)
    for it in sorted(results, key=lambda it: (list(MODELS).index(it.model), it.batch)):
        times = (" / ".join(map(milliseconds, pair)) for pair in (it.untuned, it.tuned, it.pytorch))
        ratios = " / ".join(f"{a / b:.2f}" for a, b in zip(it.pytorch, it.tuned, strict=True))
        print_row((it.model, it.precision, it.batch, *times, ratios, it.launches, round(it.tuning)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--precision", choices=_TOLERANCES, default="fp16")
    gpu_timing.add_options(parser)
    options = parser.parse_args()
    jobs = [
        partial(prepare, name, batch, options.precision, options.tune)
        for name in options.models
        for batch in options.batches
    ]
    report(gpu_timing.collected(measured(jobs, options.jobs), options.json))


if __name__ == "__main__":
    main()
