"""What runs after a Plan: index checks, suppression, and the limit on its results."""

import numpy as np
import pytest

import convserve as cs
from convserve.engine.lower import host_stage
from convserve.errors import InvalidArgument, ResourceExhausted
from tests.support.devices import prepare_on
from tests.support.onnx_models import by_onnxruntime, normal, parse

DATA = normal(5, 3)
UPDATES = cs.Node("updates", cs.ops.Constant(np.ones((1, 3), np.float32)))


def indexing(op, indices=None):
    inputs = [cs.Input("data"), cs.Input("indices", dtype="int64")]
    nodes = [UPDATES, cs.Node("pick", op, ["data", "indices", "updates"][: op.arity])]
    if indices is not None:
        nodes.append(cs.Node(inputs.pop().name, cs.ops.Constant(indices, "int64")))
    return cs.Pipeline(inputs, nodes, "pick")


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (cs.ops.Gather(0), (2,)),
        (cs.ops.GatherElements(0), (1, 3)),
        (cs.ops.GatherND(), (1, 1)),
        (cs.ops.ScatterND(), (1, 1)),
        (cs.ops.ScatterElements(), (1, 3)),
    ],
    ids=lambda it: getattr(it, "tag", ""),
)
def test_an_index_outside_its_axis_is_refused_and_the_next_call_is_right(device, op, shape):
    run = prepare_on(device, indexing(op))
    for wrong in (5, -6, 1 << 32, -(1 << 62)):
        with pytest.raises(InvalidArgument, match=f"pick.*an index is {wrong}.*axis's 5"):
            run({"data": DATA, "indices": np.full(shape, wrong)})
    for edge in (4, -5):
        given = [DATA, np.full(shape, edge), UPDATES.op.value][: op.arity]
        assert np.array_equal(run({"data": DATA, "indices": given[1]}), op.reference(*given))


def test_a_constant_index_outside_its_axis_is_refused():
    with pytest.raises(InvalidArgument, match=r"pick.*an index is 7.*axis's 5"):
        cs.prepare(indexing(cs.ops.Gather(0), np.array([0, 7])))(DATA)


def test_an_index_that_the_host_has_made_is_checked_too():
    nodes = [
        cs.Node("places", cs.ops.NonZero(), "mask"),
        cs.Node("pick", cs.ops.Gather(0), ["data", "places"]),
    ]
    run = cs.prepare(cs.Pipeline(["data", "mask"], nodes, "pick"))
    assert np.array_equal(run({"data": DATA, "mask": np.eye(9)[4]}), DATA[None, 4:])
    with pytest.raises(InvalidArgument, match=r"pick.*an index is 8.*axis's 5"):
        run({"data": DATA, "mask": np.eye(9)[8]})


def test_results_that_the_data_makes_too_large_are_refused_before_they_exist():
    nodes = [
        cs.Node("row", cs.ops.NonZero(), "x"),
        cs.Node("column", cs.ops.Transpose((1, 0)), "row"),
        cs.Node("pairs", cs.ops.Binary("add"), ["row", "column"]),
    ]
    run, x = cs.prepare(cs.Pipeline("x", nodes, "pairs")), np.ones(100_000, np.float32)
    with pytest.raises(ResourceExhausted, match=r"pairs.*\[100000, 100000\].*67108864 values"):
        run(x)
    x[2:] = 0
    assert run(x).tolist() == [[0, 1], [1, 2]]


def test_the_limit_is_on_all_results_together(monkeypatch):
    monkeypatch.setattr(host_stage, "MAX_HOST_VALUES", 25)
    nodes = [cs.Node("n0", cs.ops.NonZero(), "x")]
    nodes += (cs.Node(f"n{at + 1}", cs.ops.Transpose((1, 0)), f"n{at}") for at in range(2))
    assert cs.prepare(cs.Pipeline("x", nodes, "n2"))(np.ones(8)).shape == (1, 8)
    with pytest.raises(ResourceExhausted, match="n2"):
        cs.prepare(cs.Pipeline("x", nodes, "n2"))(np.ones(9))


@pytest.mark.parametrize("iou", [0.0, 0.2, 0.25, 1 / 3, 0.5, 0.6, 1.0])
def test_suppression_settles_ties_as_onnxruntime_and_the_reference_do(iou):
    """Whole coordinates make many overlaps equal to the threshold, and some boxes empty."""
    random = np.random.default_rng(0)
    boxes = random.integers(0, 7, (2, 200, 4)).astype(np.float32)
    given = {"boxes": boxes, "scores": normal(2, 3, 200)}
    model = parse(
        "float[2,200,4] boxes, float[2,3,200] scores",
        "y = NonMaxSuppression(boxes, scores, limit, iou)",
        limit=np.array([150]),
        iou=np.array([iou], np.float32),
    )
    expected = by_onnxruntime(model, given)["y"]
    assert np.array_equal(cs.prepare(cs.from_onnx(model))(given), expected)
    assert np.array_equal(cs.ops.NonMaxSuppression(150, iou).reference(*given.values()), expected)
