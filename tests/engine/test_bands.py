"""A picture that runs in bands gives the result of the whole."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning import bands
from convserve.engine.planning.planner import Planner
from convserve.engine.tune.cache import TuningCache
from tests.support.onnx_models import assert_close, normal


def conv(inputs, outputs, size=3, **options):
    weight = normal(outputs, inputs, size, size) / size / inputs**0.5
    return cs.Conv2d(weight, **{"padding": size // 2, **options})


WIDE = 32
MIDDLES = {
    "strides": [conv(WIDE, WIDE, 5, stride=2), conv(WIDE, WIDE, dilation=3, padding=1)],
    "reflected": [conv(WIDE, WIDE, 5, padding_mode="reflect"), conv(WIDE, WIDE, 1)],
    "pools": [
        ops.Pool("max", 3, stride=2, ceil_mode=True),
        ops.Pool("average", 3, stride=1, padding=1),
    ],
    "resized": [ops.Resize("bilinear", (301, 30)), ops.Resize("bicubic", (190, 33))],
    "shuffled": [ops.DepthToSpace(2), conv(8, 8), ops.SpaceToDepth(2)],
    "transposed": [ops.ConvTranspose2d(normal(WIDE, WIDE, 3, 3) / 9, stride=(2, 1), padding=1)],
    "padded": [ops.Pad((0, 0, 2, 0), (0, 0, 5, 1), 0.5), ops.Slice((3,), (-9,), (2,))],
    "flipped": [ops.Slice((-1,), (-999,), (2,), (-2,))],
    "across channels": [ops.Softmax(1), ops.Normalize("layer", (1,))],
}


def network(middle):
    nodes = [
        cs.Node("a", conv(3, WIDE, activation="relu"), "x"),
        cs.Node("b", conv(WIDE, WIDE), "a"),
        cs.Node("c", ops.Binary("add"), ["a", "b"]),
    ]
    for at, op in enumerate([*middle, conv(WIDE, 2)]):
        nodes.append(cs.Node(f"n{at}", op, nodes[-1].name))
    return cs.Pipeline("x", nodes, nodes[-1].name)


def run_within(device, pipeline, x, scratch):
    graph = lower(pipeline, Signature.of_shapes(pipeline, [x.shape]))
    plan = Planner(device, TuningCache()).plan(graph, scratch=scratch)
    y = np.full(graph.outputs[0].shape, np.nan, np.float32)
    device.open_context().bind(plan).run([x], [y])
    return y, len(plan.steps)


@pytest.mark.parametrize("name", MIDDLES)
def test_bands_give_the_whole_picture(device, monkeypatch, name):
    if device.info.name != "cpu" and name != "shuffled":
        pytest.skip("each costs several builds")
    monkeypatch.setattr(bands, "_SMALLEST_BAND", 1)
    pipeline, x = network(MIDDLES[name]), normal(2, 3, 203, 24)
    whole, steps = run_within(device, pipeline, x, None)
    banded, more_steps = run_within(device, pipeline, x, 2 << 20)
    assert more_steps > 3 * steps
    assert_close(banded, whole)


def test_a_step_that_needs_the_whole_picture_gets_it(monkeypatch):
    monkeypatch.setattr(bands, "_SMALLEST_BAND", 1)
    pipeline = network([ops.Normalize("instance")])
    graph = lower(pipeline, Signature.of_shapes(pipeline, [(2, 3, 203, 24)]))
    assert bands.in_bands(graph, 2 << 20) is graph


def test_twenty_layers_take_a_4k_frame_in_little_scratch():
    layers = [conv(1, 64), *[conv(64, 64, activation="relu")] * 18, conv(64, 1)]
    nodes = [cs.Node(f"n{at}", op, f"n{at - 1}" if at else "x") for at, op in enumerate(layers)]
    pipeline = cs.Pipeline("x", nodes, "n19")
    graph = lower(pipeline, Signature.of_shapes(pipeline, [(1, 1, 2160, 3840)]))
    banded = bands.in_bands(graph, 1 << 30)
    assert max(task.problem.writes.nbytes for task in banded.tasks) < 1 << 29
    assert graph.operations < banded.operations < 1.15 * graph.operations
