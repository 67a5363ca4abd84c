"""The benchmark layers on an NVIDIA GPU beside cuDNN: python -m benchmarks.gpu_layers

Both sides are timed over back-to-back launches on tensors that are already on the card. cuDNN runs
through PyTorch in benchmark mode, in the better of its layouts, from a CUDA graph of ten. It runs
the convolution alone, where ours adds the bias and applies the activation as well.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from torch.nn import functional

import convserve as cs
from benchmarks.gpu_cases import Case, add_selection, our_input, selected
from benchmarks.shapes import LayerShape
from benchmarks.tables import print_header, print_row, write_json
from convserve.model.precision import TOLERANCES

_GRAPH_LAUNCHES, _LAUNCHES, _ROUNDS = 10, 100, 3
_LEAST_SECONDS = 0.03


@dataclass
class Result:
    layer: str
    case: str
    algorithms: tuple[str, ...]
    error: float
    ours: float  # seconds, like the rest
    cudnn: float
    call: float  # host array to host array
    call_cpu: float


def on_card(array: np.ndarray, layout: str) -> torch.Tensor:
    tensor = torch.tensor(array, device="cuda")
    return tensor.permute(0, 3, 1, 2) if layout == "nhwc" else tensor


def convolve(shape: LayerShape, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    top, left, bottom, right = shape.pads
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(
        x, weight, None, shape.stride, (top, left), shape.dilation, shape.groups
    )


def largest_error(shape: LayerShape, layer: cs.Conv2d, x: torch.Tensor, y: torch.Tensor) -> float:
    weight, bias = (on_card(it, "nchw").double() for it in (layer.weight, layer.bias))
    exact = convolve(shape, x.double().contiguous(), weight) + bias[:, None, None]
    if shape.activation != "none":
        exact = getattr(functional, shape.activation)(exact)
    return (y - exact).abs().max().item()


def best_round(timer: Callable[[], float]) -> float:
    """Short rounds get more tries, since the host's slow spells last longer than they do."""
    rounds = [timer() for _ in range(_ROUNDS)]
    while sum(rounds) * _LAUNCHES < _LEAST_SECONDS:
        rounds.append(timer())
    return min(rounds)


def graph_timer(launch: Callable[[], object]) -> Callable[[], float]:
    launch()  # benchmark mode makes its choice here
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_GRAPH_LAUNCHES):
            launch()

    def seconds() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_LAUNCHES // _GRAPH_LAUNCHES):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / _LAUNCHES

    return seconds


def cudnn_seconds(shape: LayerShape, case: Case, layer: cs.Conv2d) -> float:
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    dtype = torch.float16 if case.precision == "fp16" else torch.float32

    def in_layout(layout: torch.memory_format) -> float:
        x = torch.randn(case.batch, *shape.input[1:], device="cuda")
        weight = on_card(layer.weight, "nchw")
        x, weight = (it.to(dtype, memory_format=layout) for it in (x, weight))
        return best_round(graph_timer(lambda: convolve(shape, x, weight)))

    return min(map(in_layout, (torch.contiguous_format, torch.channels_last)))


def wall_and_cpu_seconds(call: Callable[[], object], least: float = 0.05) -> tuple[float, float]:
    wall, cpu, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - wall < least:
        call()
        count += 1
    return (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count


def measure(shape: LayerShape, case: Case, tune: str) -> Result:
    layer, x, layout = shape.layer(), our_input(shape, case), case.layout(shape)
    run = cs.prepare(layer, device="opencl", precision=case.precision, tune=tune)
    y = run(x, layout=layout, dtype=case.dtype)
    error = largest_error(shape, layer, on_card(x[-1:], layout), on_card(y[-1:], layout))
    if not error <= TOLERANCES[case.precision].standard:
        raise SystemExit(f"{shape.id} at {case.name} is off by {error:.2g}.")
    call = wall_and_cpu_seconds(lambda: run(x, layout=layout, out=y))
    ours = best_round(lambda: run.replay(_LAUNCHES) / _LAUNCHES)
    cudnn = cudnn_seconds(shape, case, layer)
    return Result(shape.id, case.name, run.plan.algorithms, error, ours, cudnn, *call)


def report(case: Case, shapes: list[LayerShape], tune: str) -> list[Result]:
    print(f"\n{case.name}, µs\n")
    titles = "layer", "algorithm", "ours", "cuDNN", "speed ratio", "with copies", "CPU", "error"
    print_header(titles, labels=2)
    results = []
    for shape in shapes:
        results.append(it := measure(shape, case, tune))
        kernels = f"{it.ours * 1e6:.1f}", f"{it.cudnn * 1e6:.1f}", f"{it.cudnn / it.ours:.2f}"
        call = f"{it.call * 1e6:.0f}", f"{it.call_cpu * 1e6:.0f}"
        print_row((it.layer, ", ".join(it.algorithms), *kernels, *call, f"{it.error:.0e}"))
    ratios = [it.cudnn / it.ours for it in results]
    print(f"\n{case.name}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_selection(parser)
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="full")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    cases, shapes = selected(options)
    torch.backends.cudnn.benchmark = True
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    results: list[Result] = []
    for case in cases:
        results += report(case, shapes, options.tune)
        write_json(options.json, list(map(asdict, results)))


if __name__ == "__main__":
    main()
