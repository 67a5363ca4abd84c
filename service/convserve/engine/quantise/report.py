"""What quantising cost in accuracy, and what it gained on this box."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from convserve.engine.quantise.probe import Box, Distance, Probe
from convserve.engine.run.prepared import prepare
from convserve.model.pipeline import Pipeline
from convserve.ops import Quantize

_TIMED_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 1.0, 3, 30
_NOISE = 1.05  # a smaller gain is within the timings' spread


@dataclass(frozen=True)
class LayerReport:
    name: str
    int8: bool
    operations: int
    error: float  # of its result, with all the errors before it


@dataclass(frozen=True)
class Report:
    """An error is the root mean square difference from float, over the standard deviation."""

    layers: tuple[LayerReport, ...]
    output_errors: dict[str, float]
    calibrated_on: int
    held_out: int  # if 0, the errors are those on samples that calibration saw
    same_class: tuple[int, int] | None  # for a classifier: how many results, of how many
    device: str
    float_seconds: float
    int8_seconds: float

    @property
    def int8_share(self) -> float:
        total = sum(it.operations for it in self.layers)
        return sum(it.operations for it in self.layers if it.int8) / total

    def lines(self) -> list[str]:
        width = max(len(it.name) for it in self.layers)
        rows = [
            f"{it.name:{width}}  {'int8' if it.int8 else 'float':7}  {it.error:6.1%}"
            for it in self.layers
        ]
        samples = f"{self.held_out} held-out samples"
        if not self.held_out:
            samples = "the same samples, as there were too few to hold any out"
        found = [
            f"{name} differs from float by {it:.1%}" for name, it in self.output_errors.items()
        ]
        if self.same_class:
            found.append("the best class is the same for {} of {}".format(*self.same_class))
        gain = self.float_seconds / self.int8_seconds
        times = (
            f"{self.int8_seconds * 1e3:.2f} ms against {self.float_seconds * 1e3:.2f} ms in fp32"
        )
        speed = f"{gain:.1f} times as fast" if gain >= _NOISE else "no faster"
        return [
            f"{'layer':{width}}  runs in   error",
            *rows,
            f"Calibrated on {self.calibrated_on} samples; {self.int8_share:.0%} of work is int8.",
            f"On {samples}: {'; '.join(found)}.",
            f"On this box's {self.device}, int8 is {speed}: {times}.",
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def assess(
    exact: Pipeline,
    small: Pipeline,
    work: Mapping[str, int],
    samples: Sequence[Any],
    counts: tuple[int, int],
    box: Box,
) -> Report:
    """`counts` is how many samples were calibrated on and held out."""
    outputs = {k: v for k, v in exact.outputs.items() if exact.types[v] == "float32"}
    probes = [Probe(it, [*work, *outputs.values()], box) for it in (small, exact)]
    distance, same, results = Distance(), 0, 0
    for sample in samples:
        got, wanted = (probe(sample) for probe in probes)
        distance.add(got, wanted)
        for name in outputs.values() if len(outputs) == 1 else ():
            if wanted[name].ndim == 2 and wanted[name].shape[1] > 1:
                same += int((got[name].argmax(1) == wanted[name].argmax(1)).sum())
                results += len(wanted[name])
    del probes
    rounded = {node.name for node in small.nodes if isinstance(node.op, Quantize)}
    int8 = {node.name for node in small.nodes if rounded.intersection(node.inputs)}
    return Report(
        tuple(LayerReport(name, name in int8, n, distance.of(name)) for name, n in work.items()),
        {name: distance.of(source) for name, source in outputs.items()},
        *counts,
        (same, results) if results else None,
        box.device,
        *_seconds([exact, small], samples[0], box),
    )


def _seconds(models: Sequence[Pipeline], sample: Any, box: Box) -> tuple[float, float]:
    """The best of some calls, taken in turn so that a busy moment hits both."""

    def timed(run: Callable[..., object]) -> float:
        start = time.perf_counter()
        run(sample, layout=box.layout)
        return time.perf_counter() - start

    runs = [prepare(it, box.device, box.threads) for it in models]
    rounds = [list(map(timed, runs))]
    end = time.monotonic() + _TIMED_SECONDS
    while len(rounds) <= _LEAST_ROUNDS or (len(rounds) < _MOST_ROUNDS and time.monotonic() < end):
        rounds.append(list(map(timed, runs)))
    first, second = map(min, zip(*rounds, strict=True))
    return first, second
