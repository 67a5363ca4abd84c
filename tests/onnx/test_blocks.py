"""Networks that need more than convolution, run on every device; export_blocks.py made them."""

import numpy as np
import pytest

import convserve as cs
from convserve.ir import problems
from tests.support.devices import prepare_on
from tests.support.onnx_models import FIXTURES, assert_close, by_onnxruntime, by_reference, normal

# The shape of the export, and another that only TorchScript's files take.
SHAPES = {
    "pixel_attention": [(18, 14), (31, 40)],
    "transformer": [(20, 28), (36, 32)],
    "restorer": [(12, 16), (6, 22)],
    "video": [(5, 18, 14), (5, 9, 23)],
    "best_boxes": [(18, 14), (9, 30)],
    "suppressed": [(18, 14), (40, 50)],
}
EXPORTERS = ("torchscript", "dynamo")


def path_of(name, exporter):
    return FIXTURES / "blocks" / f"{name}-{exporter}.onnx"


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.many_builds
def test_it_computes_what_onnxruntime_does(device, name):
    tries = [("dynamo", 0), ("torchscript", 1), ("torchscript", 0)]
    for exporter, size in tries if device.info.name == "cpu" or device.info.is_gpu else tries[:1]:
        path, x = path_of(name, exporter), normal(1, 3, *SHAPES[name][size])
        expected = by_onnxruntime(path, {"input": x})["output"]
        assert expected.size
        assert_close(prepare_on(device, cs.from_onnx(path))(x), expected)


@pytest.mark.parametrize("name", SHAPES)
def test_it_computes_what_the_reference_does(name):
    """For the emulated Arm core, on which ONNX Runtime does not start."""
    pipeline, x = cs.from_onnx(path_of(name, "dynamo")), normal(1, 3, *SHAPES[name][0])
    expected = by_reference(pipeline, {"input": x})["output"]
    assert_close(cs.prepare(pipeline, tune="off")(x), expected)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(("name", "norms"), [("pixel_attention", 0), ("transformer", 2)])
def test_attention_and_normalisations_are_one_step_each(name, norms, exporter):
    run = cs.prepare(cs.from_onnx(path_of(name, exporter)), tune="off")
    run(normal(1, 3, *SHAPES[name][0]))
    kinds = [type(step.problem) for step in run.plan.steps]
    assert (kinds.count(problems.Attention), kinds.count(problems.Normalise)) == (1, norms)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_result_may_have_no_rows(client, exporter):
    pipeline = cs.from_onnx(path_of("suppressed", exporter))
    client.register("suppressed", pipeline, replace=True)
    some = normal(1, 3, *SHAPES["suppressed"][0])
    for x in (np.zeros_like(some), some):
        expected = by_onnxruntime(path_of("suppressed", exporter), {"input": x})["output"]
        assert len(expected) == 0 or x is some
        assert_close(cs.prepare(pipeline, tune="off")(x), expected)
        assert_close(client.run("suppressed", x), expected)
