"""Pipelines: their order, their shapes, and their description as plain data."""

import json
import math

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.model.description import content_hash, describe, rebuild
from tests.support.every_op import EVERY_OP, alone

RELU = ops.Activation("relu")
HALF_HEIGHT = ops.Arithmetic("divide", ops.Extent("x", 2), 2)


def relu(name, source):
    return cs.Node(name, RELU, source)


def of_many_ops(bias=0.0):
    half = ops.Arithmetic("divide", ops.Extent("0", -1), 2)
    weight = np.ones((3, 3, 1, 1), np.int8)
    chain = [
        ops.Image("nv12", 8, fit="letterbox", mean=(1, 2, 3), scale=0.1),
        cs.Conv2d(weight, [bias] * 3, padding="same", weight_scale=0.5, weight_zero_point=1),
        ops.ConvTranspose2d(weight * 1.0, stride=2),
        ops.Activation("clip", beta=1),
        ops.Pool("average", 2, count_padding=True),
        ops.Resize("bilinear", size=(half, 3)),
        ops.Pad((0, 0, 1, 1), (0, 0, 0, 0), -math.inf),
        ops.Slice([1], [9], [2]),
        ops.Split(2, 1, axis=3),
        ops.Transpose((0, 1, 3, 2)),
        ops.GlobalPool("max"),
        ops.Flatten(),
        ops.Reshape((-1,)),
        ops.Softmax(),
    ]
    nodes = [cs.Node(str(i), op, str(i - 1) if i else "frame") for i, op in enumerate(chain)]
    nodes += [
        cs.Node("ones", ops.Constant(np.ones(3))),
        cs.Node("sum", ops.Binary("add"), ["13", "ones"]),
        cs.Node("both", ops.Concat(0), ["sum", "ones"]),
    ]
    return cs.Pipeline(cs.Input("frame", (1, None, None)), nodes, {"y": "both", "raw": "0"})


def test_nodes_are_put_in_running_order():
    pipeline = cs.Pipeline(
        "x", [relu("c", "b"), relu("d", "x"), relu("b", "a"), relu("a", "x")], "c"
    )
    assert [node.name for node in pipeline.nodes] == ["a", "b", "c", "d"]


def test_a_long_chain_given_backwards_needs_no_recursion():
    nodes = [relu(f"n{i + 1}", f"n{i}") for i in reversed(range(5000))]
    assert cs.Pipeline("n0", nodes, "n5000").shapes({"n0": (2,)})["n5000"] == (2,)


def test_sizes_follow_the_call():
    pipeline = cs.Pipeline("x", cs.Node("y", ops.Resize(size=(HALF_HEIGHT, 3)), "x"), "y")
    assert [pipeline.shapes({"x": (1, 1, n, 5)})["y"][2] for n in (9, 20)] == [4, 10]
    with pytest.raises(cs.Error, match=r"node 'y' \(resize\).*no empty axis"):
        pipeline.shapes({"x": (1, 1, 1, 5)})


def test_a_tensor_too_large_to_index_is_refused_by_arithmetic():
    pipeline = cs.Pipeline("x", cs.Node("y", ops.Resize(scale=10**5), "x"), "y")
    with pytest.raises(cs.Error, match="10000000000 values") as caught:
        pipeline.shapes({"x": (1, 1, 1, 1)})
    assert caught.value.code.name == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (
            lambda: cs.Pipeline("x", [relu("a", "b"), relu("b", "a")], "a"),
            "['a', 'b'] form a cycle",
        ),
        (lambda: cs.Pipeline("x", [relu("a", "z")], "a"), "an input of node 'a' is 'z'"),
        (lambda: cs.Pipeline("x", [relu("x", "x")], "x"), "two inputs or nodes are named 'x'"),
        (lambda: cs.Pipeline("x", [relu("a", "x")], "z"), "output 'z' is 'z'"),
        (lambda: cs.Pipeline("x", [relu("a", "x")], []), "at least one input and one output"),
        (lambda: cs.Pipeline("x", [RELU], "x"), "expected a Node"),
        (lambda: cs.Pipeline(None, [], "x"), "input name is None"),
        (lambda: cs.Pipeline("x", [], [["x"]]), "output name is ['x']"),
        (lambda: cs.Node("a\n", RELU, "x"), "printable"),
        (lambda: cs.Node("a", ops.Binary("add"), "x"), "expected 2 for binary"),
        (lambda: cs.Node("a", ops.Concat()), "expected 1 or more"),
        (lambda: cs.Input("x", (1, 0)), "shape is 0"),
        (lambda: cs.Input("x", (None, 3)).check((5, 4)), "is [5, 4]; expected [any, 3]"),
        (
            lambda: cs.Pipeline("x", [cs.Node("i", ops.Image("rgb", 4), "x"), relu("a", "x")], "i"),
            "a pipeline input that nothing else reads",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_explained(build, words):
    with pytest.raises(cs.Error) as caught:
        build()
    assert words in str(caught.value)


@pytest.mark.parametrize("op", EVERY_OP, ids=lambda op: op.tag)
def test_every_op_survives_its_description(op):
    description, arrays = describe(alone(op))
    again = rebuild(json.loads(json.dumps(description, allow_nan=False)), arrays)
    assert content_hash(*describe(again)) == content_hash(description, arrays)
    assert (repr(again.nodes[0].op), again.inputs) == (repr(op), alone(op).inputs)


def test_a_pipeline_survives_its_description():
    pipeline = of_many_ops()
    description, arrays = describe(pipeline)
    again = rebuild(json.loads(json.dumps(description, allow_nan=False)), arrays)
    assert repr(again.nodes) == repr(pipeline.nodes)
    assert (again.inputs, again.outputs) == (pipeline.inputs, pipeline.outputs)
    assert again.shapes({"frame": (1, 6, 4)})["both"] == (6,)
    assert content_hash(*describe(again)) == content_hash(description, arrays)
    assert content_hash(*describe(of_many_ops(1e-30))) != content_hash(description, arrays)


@pytest.mark.parametrize("damage", [None, [], {"nodes": 1}, "text", {"array": "none"}, 2**70])
def test_a_damaged_description_gives_our_error(damage):
    description, arrays = describe(of_many_ops())
    description["nodes"][1]["arguments"]["stride"] = damage
    for broken in (description, damage):
        with pytest.raises(cs.Error):
            rebuild(broken, arrays)
