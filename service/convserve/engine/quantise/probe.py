"""Runs a pipeline on samples, and compares two pipelines' tensors."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.run.prepared import prepare
from convserve.model.pipeline import Pipeline

Tensors = dict[str, Array]


class Box(NamedTuple):
    """Where to run, and how samples are laid out."""

    device: str
    threads: int | None
    layout: str


class Probe:
    """Gives the named tensors, in NCHW."""

    def __init__(self, model: Pipeline, names: Collection[str], box: Box) -> None:
        self._names, self._layout = list(dict.fromkeys(names)), box.layout
        opened = model.changed(outputs=self._names, detect=None)
        self._run = prepare(opened, box.device, box.threads, tune="off")

    def __call__(self, sample: Any) -> Tensors:
        results = self._run(sample, layout=self._layout)
        named = results if isinstance(results, dict) else {self._names[0]: results}
        last = self._layout == "nhwc"
        return {k: v.transpose(0, 3, 1, 2) if last and v.ndim == 4 else v for k, v in named.items()}


class Distance:
    """Each tensor's root mean square error, as a share of its standard deviation."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = {}

    def add(self, got: Tensors, wanted: Tensors) -> None:
        for name, exact in wanted.items():
            if exact.size and got[name].shape == exact.shape:
                values = exact.astype(float)
                # A lone number has no spread, so its size stands for that.
                spread = values - values.mean() if values.size > 1 else values
                sums = np.array([np.square(it).sum() for it in (got[name] - values, spread)])
                self._sums[name] = self._sums.get(name, 0) + sums

    def of(self, name: str) -> float:
        error, spread = self._sums.get(name, (math.nan, 1))
        return math.sqrt(error / spread) if spread else float(error > 0)

    def overall(self, names: Sequence[str]) -> float:
        return math.sqrt(sum(self.of(name) ** 2 for name in names) / len(names))
