"""The benchmark layers on an NVIDIA GPU beside cuDNN: python -m benchmarks.gpu_layers

Both sides are timed over back-to-back launches on tensors that are already on the card. cuDNN runs
through PyTorch in benchmark mode, in the better of its likely layouts, from a CUDA graph of ten. It
runs the convolution alone, where ours adds the bias and applies the activation as well.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch
from torch.nn import functional

import convserve as cs
from benchmarks import gpu_timing
from benchmarks.gpu_cases import Case, add_selection, our_input, selected
from benchmarks.gpu_turns import card_turn, measured
from benchmarks.shapes import LayerShape
from benchmarks.tables import print_header, print_row
from convserve.model.precision import TOLERANCES

_GRAPH_LAUNCHES, _FEWEST_LAUNCHES = 10, 20


@dataclass
class Result:
    layer: str
    case: str
    candidates: list[str]  # of the tuned plan
    error: float  # the larger of the two plans'
    untuned: float  # seconds, like the rest
    tuned: float
    cudnn: float


def as_nchw(array: np.ndarray, layout: str = "nchw") -> torch.Tensor:
    tensor = torch.tensor(array)
    return tensor.permute(0, 3, 1, 2) if layout == "nhwc" else tensor


def convolve(shape: LayerShape, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    top, left, bottom, right = shape.pads
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(
        x, weight, None, shape.stride, (top, left), shape.dilation, shape.groups
    )


def largest_error(
    shape: LayerShape, layer: cs.Conv2d, x: np.ndarray, y: np.ndarray, layout: str
) -> float:
    """Against float64, on the CPU."""
    weight, bias = (as_nchw(it).double() for it in (layer.weight, layer.bias))
    exact = convolve(shape, as_nchw(x, layout).double().contiguous(), weight) + bias[:, None, None]
    if shape.activation != "none":
        exact = getattr(functional, shape.activation)(exact)
    return (as_nchw(y, layout) - exact).abs().max().item()


def cudnn_timers(shape: LayerShape, case: Case, layer: cs.Conv2d) -> dict[object, gpu_timing.Timer]:
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    dtype = torch.float16 if case.precision == "fp16" else torch.float32

    def in_layout(layout: torch.memory_format) -> gpu_timing.Timer:
        with card_turn():
            x = torch.randn(case.batch, *shape.input[1:], device="cuda")
            weight = as_nchw(layer.weight).cuda()
            x, weight = (it.to(dtype, memory_format=layout) for it in (x, weight))
            graph, _ = gpu_timing.captured(partial(convolve, shape, x, weight), _GRAPH_LAUNCHES)
        timer = gpu_timing.graph_timer(graph, _GRAPH_LAUNCHES)
        return lambda runs, kept=(x, weight): timer(runs)

    dense = shape.groups == 1 and shape.input[1] > 4 and case.batch > 1
    return {it: in_layout(it) for it in gpu_timing.layouts(case.precision, dense)}


def prepare(shape: LayerShape, case: Case, tune: str) -> Callable[[], Result]:
    layer, x, layout = shape.layer(), our_input(shape, case), case.layout(shape)
    runs, last_images = {}, []
    for level in dict.fromkeys(("off", tune)):
        runs[level] = cs.prepare(layer, device="opencl", precision=case.precision, tune=level)
        last_images.append(runs[level](x, layout=layout, dtype=case.dtype)[-1:])
    error = largest_error(shape, layer, x[-1:], np.concatenate(last_images), layout)
    if not error <= TOLERANCES[case.precision].standard:
        raise ValueError(f"{shape.id} at {case.name} is off by {error:.2g}.")
    theirs = cudnn_timers(shape, case, layer)
    candidates = [str(step.candidate) for step in runs[tune].plan.steps]

    def measure() -> Result:
        ours = {level: run.replay for level, run in runs.items()}
        seconds = gpu_timing.best_rounds(ours | theirs, _FEWEST_LAUNCHES)
        times = seconds["off"], seconds[tune], min(map(seconds.get, theirs))
        return Result(shape.id, case.name, candidates, error, *times)

    return measure


def report(case: Case, results: list[Result]) -> None:
    print(f"\n{case.name}, µs\n")
    titles = "layer", "algorithm", "untuned", "tuned", "cuDNN", "speed ratio", "error"
    print_header(titles, labels=2)
    for it in results:
        names = ", ".join(candidate.partition(" ")[0] for candidate in it.candidates)
        times = (f"{seconds * 1e6:.1f}" for seconds in (it.untuned, it.tuned, it.cudnn))
        print_row((it.layer, names, *times, f"{it.cudnn / it.tuned:.2f}", f"{it.error:.0e}"))
    for plan in "untuned", "tuned":
        ratios = [it.cudnn / getattr(it, plan) for it in results]
        print(f"\n{plan}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_selection(parser)
    gpu_timing.add_options(parser)
    options = parser.parse_args()
    cases, shapes = selected(options)
    jobs = [partial(prepare, shape, case, options.tune) for case in cases for shape in shapes]
    results = gpu_timing.collected(measured(jobs, options.jobs), options.json)
    by_name = {(it.case, it.layer): it for it in results}
    for case in cases:
        report(case, [by_name[case.name, shape.id] for shape in shapes])


if __name__ == "__main__":
    main()
