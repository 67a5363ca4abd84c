"""Concat and Slice of channels cost no copy where their neighbours can work in place."""

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.ir import problems
from tests.support.devices import prepare_on
from tests.support.onnx_models import assert_close, normal


def conv(inputs, outputs, size=1, **options):
    channels = inputs // options.get("groups", 1)
    weight = np.random.default_rng(inputs + outputs + size).normal(
        0, 1 / size / channels**0.5, (outputs, channels, size, size)
    )
    return cs.Conv2d(weight.astype(np.float32), padding=size // 2, activation="silu", **options)


def channels(first, end):
    return ops.Slice(starts=(first,), ends=(end,), axes=(1,))


def network(nodes, outputs):
    return cs.Pipeline("x", [cs.Node(*it) for it in nodes], outputs)


def by_reference(pipeline, x):
    values = {"x": x}
    for node in pipeline.nodes:
        values[node.name] = node.op.reference(*(values[name] for name in node.inputs))
    return {name: values[source] for name, source in pipeline.outputs.items()}


def test_a_block_that_splits_and_joins_copies_nothing(device):
    pipeline = network(
        [
            ("wide", conv(32, 64), "x"),
            ("a", channels(0, 32), "wide"),
            ("b", channels(32, 64), "wide"),
            ("inner", conv(32, 32, 3), "b"),
            ("again", conv(32, 32, 3), "inner"),
            ("c", ops.Binary("add"), ["b", "again"]),
            ("joined", ops.Concat(), ["a", "b", "c"]),
            ("y", conv(96, 32), "joined"),
        ],
        "y",
    )
    run, x = prepare_on(device, pipeline), normal(2, 32, 20, 20)
    assert_close(run(x), *by_reference(pipeline, x).values())
    copies = [it for it in run.plan.steps if isinstance(it.problem, problems.StridedCopy)]
    assert not (copies and device.nests_tensors)


@pytest.mark.parametrize("seed", range(24))
def test_any_tangle_of_joins_and_splits_keeps_its_values(device, seed):
    if not device.nests_tensors:
        pytest.skip("this device copies")
    random, widths, nodes = np.random.default_rng(seed), {"n0": 32}, [("n0", conv(8, 32), "x")]
    for name in (f"n{at}" for at in range(1, 14)):
        x, other, third = map(str, random.choice(list(widths)[-4:], 3))
        width, wanted = widths[x], int(random.choice([6, 12, 16, 32]))
        first = int(random.choice([0, width // 2]))
        twin = next(it for it in widths if widths[it] == width)
        choices = [
            (conv(width, wanted), x, wanted),
            (conv(width, wanted, 3), x, wanted),
            (conv(width, width, 3, groups=width), x, width),
            (ops.Pool("max", 3, stride=1, padding=1), x, width),
            (ops.Binary("add"), [x, twin], width),
            *[(channels(first, first + -(-width // 2)), x, -(-width // 2))] * 2,
            (ops.Concat(), [x, other], width + widths[other]),
            (ops.Concat(), [x, other, third], width + widths[other] + widths[third]),
        ]
        op, inputs, widths[name] = choices[random.integers(len(choices))]
        nodes.append((name, op, inputs))
    nodes.append(("all", ops.Concat(), ["n9", "n11", "n12", "n13"]))
    nodes.append(("y", conv(sum(widths[it] for it in nodes[-1][2]), 16), "all"))
    pipeline, x = network(nodes, ["y", "n5"]), normal(1 + seed % 2, 8, 13, 11)
    actual = prepare_on(device, pipeline)(x)
    for name, expected in by_reference(pipeline, x).items():
        assert_close(actual[name], expected)
