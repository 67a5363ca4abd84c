"""Files as PyTorch's two exporters write them; fixtures/export.py made them."""

from collections import Counter

import numpy as np
import pytest

import convserve as cs
from tests.support.onnx_models import FIXTURES, assert_close, by_onnxruntime, by_reference, normal

# The shape of the export, then others that only the dynamic files take.
SHAPES = {
    "mobilenet_v2": [(1, 3, 64, 64), (3, 3, 45, 70)],
    "mobilenet_v3": [(1, 3, 64, 64), (2, 3, 33, 81)],
    "unet": [(1, 3, 44, 38), (2, 3, 32, 48), (1, 3, 27, 21)],
    "detector": [(1, 3, 64, 96), (2, 3, 128, 64)],
    "signal": [(1, 3, 50), (3, 3, 50)],
}
CASES = [
    (f"{network}-{exporter}-{sizes}", shape)
    for network, shapes in SHAPES.items()
    for exporter in ("torchscript", "dynamo")
    for sizes in ("static", "dynamic")
    for shape in (shapes if sizes == "dynamic" else shapes[:1])
]


def ops_of(pipeline):
    return Counter(getattr(node.op, "kind", node.op.tag) for node in pipeline.nodes)


@pytest.mark.parametrize(("name", "shape"), CASES, ids=str)
def test_it_computes_what_onnxruntime_does(name, shape):
    path, inputs = FIXTURES / f"{name}.onnx", {"input": normal(*shape)}
    expected = by_onnxruntime(path, inputs)["output"]
    assert_close(by_reference(cs.from_onnx(path), inputs)["output"], expected)
    other = by_onnxruntime(path, {"input": normal(*shape, seed=1)})["output"]
    assert np.abs(other - expected).max() > 2e-3 * np.abs(expected).max(), "the input is lost"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("mobilenet_v3-*.onnx")), ids=lambda p: p.stem)
def test_every_export_of_a_network_gives_the_same_lean_graph(path):
    assert ops_of(cs.from_onnx(path)) == {
        "conv": 29,
        "hard_swish": 9,
        "relu": 9,
        "average": 5,
        "hard_sigmoid": 4,
        "multiply": 4,
        "add": 2,
        "reshape": 1,
    }


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_an_image_stage_fixes_the_size_so_that_anchors_are_constants(exporter):
    path = FIXTURES / f"detector-{exporter}-dynamic.onnx"
    stage = cs.ops.Image("rgb", (64, 96), mean=128, scale=1 / 64)
    pipeline = cs.from_onnx(path, image=stage)
    assert ops_of(pipeline)["pad"] == 0 < ops_of(cs.from_onnx(path))["pad"]
    frames = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), np.uint8)
    x = (frames.transpose(0, 3, 1, 2).astype(np.float32) - 128) / 64
    expected = by_onnxruntime(path, {"input": x})["output"]
    assert_close(by_reference(pipeline, frames)["output"], expected)


def test_a_static_file_refuses_another_size():
    pipeline = cs.from_onnx(FIXTURES / "unet-dynamo-static.onnx")
    with pytest.raises(cs.Error, match=r"\[1, 3, 32, 32\]; expected \[1, 3, 44, 38\]"):
        by_reference(pipeline, normal(1, 3, 32, 32))
