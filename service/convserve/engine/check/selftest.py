"""Runs every algorithm of a device against the float64 reference, and times it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from convserve.checks import Pair
from convserve.engine.backend.algorithm import Algorithm, Candidate
from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.backend.device import Device
from convserve.engine.check.bench import CandidateBench
from convserve.engine.check.int8_cases import int8_cases
from convserve.engine.check.operations import operation_cases
from convserve.errors import DeviceFault, ResourceExhausted
from convserve.ir import problems
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems import Convolve, Problem
from convserve.ir.structure import Structure
from convserve.ir.tensors import PLAIN, Form, Tensor

_RELU6 = Activation("clip", 0.0, 6.0)


@dataclass(frozen=True)
class Result:
    case: str
    algorithm: str
    variant: str
    operations: int
    error: float | None = None  # the largest, against float64
    tolerance: float | None = None
    seconds: float | None = None
    fault: str | None = None  # why it did not run
    passed: bool = False


def _layer(
    inputs: int, outputs: int, size: int, kernel: Pair, stride: int = 1, **more: Any
) -> Convolve:
    """Padded to keep its size. The image is one column wider than high, to show swapped axes."""
    pads = kernel[0] // 2, kernel[1] // 2
    height, width = (
        (n + 2 * p - k) // stride + 1
        for n, p, k in zip((size, size + 1), pads, kernel, strict=True)
    )
    return Convolve(
        reads=(Tensor((1, inputs, size, size + 1)),),
        writes=Tensor((1, outputs, height, width)),
        kernel=kernel,
        stride=(stride, stride),
        pads=(*pads, *pads),
        activation=_RELU6,
        **more,
    )


def _on_bytes(layer: Convolve) -> Convolve:
    pixels = layer.reads[0]._replace(form=Form("nhwc", "uint8"))
    gradient = layer.writes._replace(form=Form("nhwc", "int16"))
    structure = Structure(1, alike=True, whole=True, int16=True)
    return replace(
        layer, reads=(pixels,), writes=gradient, activation=IDENTITY, structure=structure
    )


def cases() -> dict[str, Problem]:
    """Large enough for the speeds to mean something, and ragged along every axis."""
    return {
        "3x3": _layer(62, 67, 45, (3, 3)).with_residual(),
        "3x3 fp32-strict": _layer(62, 67, 45, (3, 3), precision="fp32-strict"),
        "3x3 tf32": _layer(64, 64, 45, (3, 3), precision="tf32"),
        "3x3 fp16": _layer(64, 64, 45, (3, 3), precision="fp16"),
        "3x3 deep": _layer(384, 96, 7, (3, 3)),
        "1x1": _layer(126, 131, 29, (1, 1)),
        "5x5 reflected": _layer(32, 48, 29, (5, 5), padding_mode="reflect"),
        "2x2": _layer(32, 48, 29, (2, 2)),
        "4x4": _layer(32, 48, 29, (4, 4)),
        "1x7": _layer(32, 48, 29, (1, 7)),
        "3x3 stride 2": _layer(32, 48, 57, (3, 3), 2),
        "7x7 stride 2": _layer(3, 35, 113, (7, 7), 2),
        "3x3 grouped": _layer(64, 64, 29, (3, 3), groups=8),
        "3x3 depthwise": _layer(70, 70, 57, (3, 3), groups=70),
        "3x3 depthwise fp16": _layer(68, 68, 57, (3, 3), groups=68, precision="fp16"),
        "9x9 separable": _layer(3, 3, 241, (9, 9), groups=3, structure=Structure(1, mirror=1)),
        "9x9 of rank 2": _layer(3, 3, 113, (9, 9), groups=3, structure=Structure(2, alike=True)),
        "9x9 box": _layer(3, 3, 113, (9, 9), groups=3, structure=Structure(1, True, 1, True)),
        "5x5 on bytes": _on_bytes(_layer(3, 3, 241, (5, 5), groups=3)),
        "3x3 weights with the call": _layer(6, 9, 57, (3, 3), groups=3).with_call_weights(),
        **operation_cases(23),
        **int8_cases(),
    }


def in_best_forms(
    device: Device, algorithm: Algorithm[Any, Any, Any], problem: Problem
) -> Problem | None:
    """In the first of the device's own forms that the algorithm takes."""
    if not isinstance(problem, algorithm.solves):
        return None
    precisions = [problem.precision] if isinstance(problem, Convolve) else ["fp32", "fp16"]
    forms = [*device.forms(precisions[0]), PLAIN, *device.forms(precisions[-1])]
    if problem.writes.quantisation:
        forms.insert(0, Form("nhwc"))
    if isinstance(problem, Convolve) and problem.src.dtype == "uint8":
        forms = [problem.dst]
    fixed = isinstance(problem, problems.Convert | problems.Frame) or len(forms) == 1
    sources = [problem.src] if fixed else forms
    pairs = sorted(product(sources, forms), key=lambda pair: pair[0] != pair[1])
    formed = (problem.in_forms(src, dst) for src, dst in pairs)
    return next((it for it in formed if algorithm.takes(it) and algorithm.usable(it, device)), None)


def _wanted(device: Device, problem: Problem, name: str, every_variant: bool) -> list[Candidate]:
    found = candidates(device, problem, name)
    found.sort(key=lambda it: it.algorithm.cost(problem, it.variant, device))
    if not every_variant:
        return found[:1]
    return list(dict.fromkeys([*found, *refinements(device, problem, found[0])]))


def _try(case: str, bench: CandidateBench, candidate: Candidate) -> Result:
    result = Result(
        case, candidate.algorithm.name, repr(candidate.variant), bench.problem.operations
    )
    try:
        verdict, seconds = bench.check(candidate), bench.time(candidate)
    except (DeviceFault, ResourceExhausted) as error:
        return replace(result, fault=error.message)
    error_found, tolerance = verdict
    return replace(
        result, error=error_found, tolerance=tolerance, seconds=seconds, passed=verdict.passed
    )


def selftest(
    device: Device, algorithm: str | None = None, every_variant: bool = False
) -> Iterator[Result]:
    """By default, the variant of each algorithm that the cost model would run."""
    chosen = [it for it in device.algorithms if algorithm in (None, it.name)]
    for case, general in cases().items():
        benches: dict[Problem, CandidateBench] = {}
        for solver in chosen:
            if problem := in_best_forms(device, solver, general):
                bench = benches[problem] = benches.get(problem) or CandidateBench(device, problem)
                for candidate in _wanted(device, problem, solver.name, every_variant):
                    yield _try(case, bench, candidate)
