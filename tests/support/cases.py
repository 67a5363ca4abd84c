"""Convolution problems for tests: known faults of other engines, and seeded random ones."""

import json
import math
import os
import random
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

import convserve as cs
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.ir.functions import IDENTITY, Activation
from convserve.ir.structure import Structure
from convserve.ir.tensors import PLAIN, Form
from convserve.model.pipeline import as_pipeline

# For emulators and sanitisers: the same geometry on less data.
SMALL = os.environ.get("CONVSERVE_TEST_SMALL") == "1"
CASES = json.loads((Path(__file__).parents[1] / "data/conv_cases.json").read_text())
ACTIVATIONS = [
    IDENTITY,
    Activation("clip", 0.0, math.inf),
    Activation("clip", -0.5, 0.75),
    Activation("leaky_relu", 0.1),
    Activation("sigmoid"),
    Activation("silu"),
    Activation("hard_sigmoid", 0.2, 0.5),
    Activation("hard_swish"),
]


def conv_problem(shape, out_channels, kernel, precision="fp32", groups=1, **geometry):
    weight = np.ones((out_channels, shape[1] // groups, *kernel), np.float32)
    pipeline = as_pipeline(cs.Conv2d(weight, groups=groups, weight_order="oihw", **geometry))
    graph = lower(pipeline, Signature.of_shapes(pipeline, [tuple(shape)]), precision)
    assert graph.tasks[0].problem.precision == precision
    return replace(graph.tasks[0].problem, structure=Structure())


def case_problem(case, precision="fp32"):
    batch, channels, height, width = case["input"]
    out_channels = case["out_channels"]
    if SMALL:
        batch, height, width = min(batch, 2), min(height, 13), min(width, 11)
        if case["groups"] == 1:
            channels, out_channels = min(channels, 19), min(out_channels, 21)
    geometry = ("stride", "dilation", "padding", "padding_mode", "groups", "activation")
    options = {name: case[name] for name in geometry}
    shape = batch, channels, height, width
    return conv_problem(shape, out_channels, case["kernel"], precision, **options)


# Kernel, stride and dilation for which some algorithm has a form of its own.
WINDOWS = {
    "1x1": ((1, 1), 1, 1),
    "1x1s2": ((1, 1), 2, 1),
    "2x2s2": ((2, 2), 2, 1),
    "3x3": ((3, 3), 1, 1),
    "3x3s2": ((3, 3), 2, 1),
    "3x3d2": ((3, 3), 1, 2),
    "4x4": ((4, 4), 1, 1),
    "5x5": ((5, 5), 1, 1),
    "5x5s2": ((5, 5), 2, 1),
    "7x7": ((7, 7), 1, 1),
    "7x7s2": ((7, 7), 2, 1),
    "1x3": ((1, 3), 1, 1),
    "5x1": ((5, 1), 1, 1),
    "1x7": ((1, 7), 1, 1),
    "7x1": ((7, 1), 1, 1),
    "any": None,
}
GROUPINGS = ("dense", "blocks", "few", "grouped", "depthwise", "multiplied", "separable")


def _channels(grouping, pick):
    """Groups, and input and output channels in each."""
    return {
        "dense": (1, pick.randint(4, 40), pick.randint(1, 50)),
        "blocks": (1, pick.choice([16, 32]), pick.choice([16, 32, 64])),
        "few": (1, pick.randint(1, 4), pick.randint(1, 35)),
        "grouped": (pick.randint(2, 5), pick.choice([2, 3, 4, 8, 16]), pick.choice([3, 4, 8, 16])),
        "depthwise": (pick.randint(2, 37), 1, 1),
        "multiplied": (pick.randint(2, 6), 1, pick.randint(2, 5)),
        "separable": (pick.randint(1, 5), 1, 1),
    }[grouping]


def random_structure(kernel, pick):
    if pick.random() < 0.3:
        return Structure(1, True, 1, pick.random() < 0.5)
    rank = pick.choice([1, 1, 2]) if min(kernel) > 4 else 1
    mirror = pick.choice([0, 1, -1]) if kernel[1] > 1 else 0
    return Structure(rank, False, mirror, pick.random() < 0.5)


@cache  # lowering is most of a test's time under an emulator
def random_problem(window, grouping, seed, precision="fp32", plain=False):
    """With `plain`: zero padding, no residual and no activation."""
    pick = random.Random(f"{window} {grouping} {seed}")

    def two(most):
        return pick.randint(1, most), pick.randint(1, most)

    kernel, stride, dilation = WINDOWS[window] or (two(9), two(4), two(3))
    reach = (np.subtract(kernel, 1) * dilation + 1).tolist()
    unpadded = kernel == (1, 1) and (plain or pick.random() < 0.8)
    pads = [0 if unpadded else pick.randint(0, reach[i % 2] // 2 + 1) for i in range(4)]
    mode = "zeros"
    if not plain and pick.random() < 0.25:
        mode = pick.choice(["reflect", "replicate", "circular"])
    least = [max(reach[i] - pads[i] - pads[i + 2], 1) for i in (0, 1)]
    if mode != "zeros":
        least = [max(least[i], pads[i] + 1, pads[i + 2] + 1) for i in (0, 1)]
    size = [n + pick.randint(0, pick.choice([2, 9] if SMALL else [2, 12, 45])) for n in least]
    groups, inputs, outputs = _channels(grouping, pick)
    problem = conv_problem(
        (pick.choice([1, 1, 2, 3]), groups * inputs, *size),
        groups * outputs,
        kernel,
        precision,
        groups,
        stride=stride,
        dilation=dilation,
        padding=pads,
        padding_mode=mode,
    )
    structure = random_structure(kernel, pick) if grouping == "separable" else Structure()
    # The bench's weights are normal, so their roundings fall either way.
    in_half = precision == "fp16" and (plain or seed % 4 != 3)
    problem = replace(problem, structure=structure, in_half=in_half)
    if plain:
        return problem
    problem = replace(problem, activation=pick.choice(ACTIVATIONS))
    return problem.with_residual() if pick.random() < 0.3 else problem


def form_pairs(device, precision="fp32", dtypes=("float32",)):
    """Every (src, dst) that a plan on this device may ask for, its own forms first."""
    callers = [Form(layout, dtype) for dtype in dtypes for layout in ("nchw", "nhwc")]
    forms = dict.fromkeys([*device.forms(precision), PLAIN, *callers])
    return sorted(product(forms, forms), key=lambda pair: pair[0] != pair[1])
