"""`convserve show`, and the commands around a layer's life."""

import numpy as np

from tests.cli.samples import CLASSIFIER
from tests.support.onnx_models import FIXTURES, assert_close, by_onnxruntime, normal, parse


def test_a_layers_life(convserve):
    weight, x = normal(4, 3, 3, 3), normal(1, 3, 9, 8)
    np.save("w.npy", weight)
    np.save("x.npy", x)
    assert convserve("list") == "No layers are registered.\n"
    assert "1 node, 432 B of weights" in convserve("register edges w.npy --stride 2,1 --padding 1")
    assert "has not run yet" in convserve("show edges")
    assert "wrote y.npy" in convserve("run edges x.npy -o y.npy")
    model = parse("float[1,3,9,8] x", "y = Conv<strides=[2,1], pads=[1,1,1,1]>(x, w)", w=weight)
    assert_close(np.load("y.npy"), by_onnxruntime(model, {"x": x})["y"])

    assert [layer["name"] for layer in convserve.json("list")] == ["edges"]
    assert convserve("list").splitlines()[1].startswith("edges  ")
    assert convserve.error("register edges w.npy").startswith("ALREADY_EXISTS: ")
    assert convserve.json("register edges w.npy --replace --policy cpu")["policy"] == "cpu"
    latest, first = (row.split() for row in convserve("versions edges").splitlines()[1:])
    assert latest[-2:] == ["in", "service"]
    assert convserve("rollback edges") == f"edges is now at version {first[0]}\n"
    assert convserve.json("rollback edges", latest[0])["policy"] == "cpu"
    assert convserve.json("delete edges") == {"name": "edges"}
    assert convserve.error("run edges x.npy").startswith("NOT_FOUND: ")


def test_show_gives_each_nodes_algorithm_and_time(convserve, client):
    np.save("x.npy", normal(1, 3, 64, 64))
    convserve("register net", CLASSIFIER)
    kernels = convserve.json("run net x.npy --timings")["kernels"]
    graph, ranking = convserve("show net").split("on average:\n")
    rows = {row.split()[0]: row for row in graph.splitlines() if row}
    layer = client.get("net")
    assert {node.name for node in layer.nodes} <= rows.keys()
    assert {kernel["node"] for kernel in kernels} == {step.node for step in layer.plans[0].steps}
    for step in layer.plans[0].steps:
        assert f" {step.algorithm} " in rows[step.node]
        assert f" {step.seconds * 1e3:.3f}" in rows[step.node] and step.seconds > 0
    slowest = max(layer.plans[0].steps, key=lambda step: step.seconds)
    shares = [row.split("%  ") for row in ranking.splitlines()[1:]]
    assert shares[0][1] == slowest.node and 99 < sum(float(it) for it, _ in shares) < 101
    assert "conv 8x3x3x3 stride=2 padding=1 " in rows[layer.nodes[0].name]
    assert "has not run on opencl yet" in convserve("show net --device opencl")


def test_sizes_that_a_call_decides_can_be_shown(convserve):
    convserve("register unet", FIXTURES / "unet-torchscript-dynamic.onnx")
    assert "resize bilinear size=? " in convserve("show unet")
    assert convserve.json("show unet")["inputs"] == [
        {"name": "input", "shape": [None, 3, None, None], "dtype": None}
    ]
