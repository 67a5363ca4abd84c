"""Seeded layers of the kinds that vision networks hold, for fitting cost models."""

import math
import random
from dataclasses import replace
from typing import NamedTuple

from convserve.engine.backend.device import Device
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Form, round_up
from tests.support.cases import conv_problem

# Each kind's share of the layers, then its kernel, stride and dilation.
_DENSE = (
    (10, (1, 1), 1, 1),
    (2, (1, 1), 2, 1),
    (7, (3, 3), 1, 1),
    (3, (3, 3), 2, 1),
    (1, (3, 3), 1, 4),
    (1, (2, 2), 2, 1),
    (1, (5, 5), 1, 1),
    (0.5, (1, 7), 1, 1),
    (0.5, (7, 1), 1, 1),
)
_DEPTHWISE = ((3, (3, 3), 1, 1), (2, (3, 3), 2, 1), (1, (5, 5), 1, 1), (1, (7, 7), 1, 1))
_STEMS = ((2, (3, 3), 2, 1), (1, (7, 7), 2, 1), (1, (4, 4), 4, 1), (1, (5, 5), 1, 1))
_RELU = Activation("clip", 0.0, math.inf)
_ACTIVATIONS = (IDENTITY, _RELU, _RELU, Activation("silu"), Activation("gelu"))
_SIDES = (7, 8, 10, 13, 14, 16, 19, 20, 28, 32, 35, 40, 56, 64, 73, 80, 112, 160)
_STEM_SIDES = (128, 224, 227, 320, 513, 640)


class Layer(NamedTuple):
    shape: tuple[int, ...]
    outputs: int
    kernel: tuple[int, int]
    stride: int
    dilation: int
    groups: int
    precision: str
    src: Form
    dst: Form
    residual: bool
    activation: Activation

    def problem(self) -> Convolve:
        overlapping = self.kernel != (self.stride, self.stride)
        padding = tuple(taps // 2 * self.dilation * overlapping for taps in self.kernel)
        window = {"stride": self.stride, "dilation": self.dilation, "padding": padding}
        sizes = self.shape, self.outputs, self.kernel, self.precision, self.groups
        plain = replace(conv_problem(*sizes, **window), activation=self.activation)
        formed = plain.in_forms(Form(*self.src), Form(*self.dst))
        formed = replace(formed, in_half=self.precision == "fp16")  # the bench's weights are normal
        return formed.with_residual() if self.residual else formed


def random_layer(pick: random.Random, device: Device, precision: str) -> Layer:
    """Channels grow as images shrink, as they do down a network."""
    side = pick.choice(_SIDES)

    def channels() -> int:
        count = 3584 / side * 2 ** pick.uniform(-2, 2)
        return round_up(int(count), pick.choice([8, 16, 32, 32, 64]))

    inputs, outputs, groups = channels(), channels(), 1
    (kinds,) = pick.choices([_DENSE, _DEPTHWISE, _STEMS], [8, 2, 1])
    ((_, kernel, stride, dilation),) = pick.choices(kinds, [kind[0] for kind in kinds])
    if kinds is _DEPTHWISE:
        outputs = groups = inputs
    elif kinds is _STEMS:
        inputs, outputs, side = 3, pick.choice([16, 32, 64, 96]), pick.choice(_STEM_SIDES)
    elif kernel == (3, 3) and pick.random() < 0.15:
        outputs, groups = inputs, inputs // 8
    shape = pick.choice([1, 1, 1, 2, 4, 8, 16, 32, 32, 64]), inputs, side, side
    forms = device.forms(precision)
    src = pick.choice(forms)
    dst = src if pick.random() < 0.85 else pick.choice(forms)
    residual = kinds is _DENSE and pick.random() < 0.25
    window, activation = (kernel, stride, dilation), pick.choice(_ACTIVATIONS)
    return Layer(shape, outputs, *window, groups, precision, src, dst, residual, activation)
