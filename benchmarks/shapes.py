"""The benchmark layers, with standard data for each."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import convserve as cs

STANDARD = Path(__file__).with_name("bench_layers.json")
HELD_OUT = Path(__file__).with_name("held_out_layers.json")


@dataclass(frozen=True)
class LayerShape:
    id: str
    input: Sequence[int]
    out_channels: int
    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    pads: Sequence[int]
    groups: int
    activation: str

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.input[1] // self.groups, *self.kernel

    @property
    def output_shape(self) -> tuple[int, ...]:
        def extent(axis: int) -> int:
            padded = self.input[2 + axis] + self.pads[axis] + self.pads[2 + axis]
            span = (self.kernel[axis] - 1) * self.dilation[axis] + 1
            return (padded - span) // self.stride[axis] + 1

        return self.input[0], self.out_channels, extent(0), extent(1)

    @property
    def operations(self) -> int:
        """Those of the direct algorithm."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])

    @property
    def moved_bytes(self) -> int:
        return 4 * sum(map(math.prod, (self.input, self.weight_shape, self.output_shape)))

    def layer(self) -> cs.Conv2d:
        """Normal weights of variance 1/fan-in and a standard normal bias, the same each time."""
        random = np.random.default_rng(1)
        weight = random.standard_normal(self.weight_shape, dtype=np.float32)
        weight /= math.sqrt(weight[0].size)
        return cs.Conv2d(
            weight,
            random.standard_normal(self.out_channels, dtype=np.float32),
            stride=self.stride,
            dilation=self.dilation,
            padding=self.pads,
            groups=self.groups,
            activation=self.activation,
        )

    def data(self) -> np.ndarray:
        return np.random.default_rng(2).standard_normal(self.input, dtype=np.float32)


def load_shapes(path: Path = STANDARD, patterns: Sequence[str] = ("*",)) -> list[LayerShape]:
    """The file's layers whose id matches one of the shell-style patterns."""
    shapes = [LayerShape(**entry) for entry in json.loads(path.read_text())]
    for pattern in patterns:
        if not any(fnmatch(shape.id, pattern) for shape in shapes):
            known = ", ".join(shape.id for shape in shapes)
            raise SystemExit(f"No layer matches {pattern!r}; {path.name} has {known}.")
    return [shape for shape in shapes if any(fnmatch(shape.id, it) for it in patterns)]
