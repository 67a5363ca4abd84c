"""A 3x3 layer after a doubling of pixels runs on the small picture, with the same result."""

import numpy as np
import pytest

import convserve as cs
from convserve.ir.problems import Resize
from tests.support.onnx_models import assert_close, by_reference, normal


def doubling(resize=None, outputs="layer", **options):
    layer = cs.Conv2d(normal(3, 5, 3, 3), normal(3), padding=1, activation="relu", **options)
    resize = resize or cs.ops.Resize(scale=2)
    nodes = [cs.Node("doubled", resize, "x"), cs.Node("layer", layer, "doubled")]
    return cs.Pipeline("x", nodes, outputs)


def resizes(run):
    return any(isinstance(step.problem, Resize) for step in run.plan.steps)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("shape", [(2, 5, 9, 13), (1, 5, 1, 100)])
def test_every_border_is_that_of_the_doubled_picture(mode, shape):
    pipeline, x = doubling(padding_mode=mode), normal(*shape)
    run = cs.prepare(pipeline, tune="off")
    assert_close(run(x), by_reference(pipeline, {"x": x})["layer"], 1e-5)
    assert not resizes(run)


def test_a_nan_reaches_the_same_outputs():
    pipeline, x = doubling(), normal(1, 5, 12, 12)
    x[0, 2, 4, 7] = np.nan
    expected = by_reference(pipeline, {"x": x})["layer"]
    assert np.array_equal(np.isnan(cs.prepare(pipeline, tune="off")(x)), np.isnan(expected))


@pytest.mark.parametrize(
    ("pipeline", "precision"),
    [
        (doubling(cs.ops.Resize(scale=2, coordinates="asymmetric", rounding="ceil")), "fp32"),
        (doubling(cs.ops.Resize("bilinear", scale=2)), "fp32"),
        (doubling(outputs=["layer", "doubled"]), "fp32"),
        (doubling(), "fp32-strict"),
    ],
)
def test_other_resizes_stay(pipeline, precision):
    run, x = cs.prepare(pipeline, precision=precision, tune="off"), normal(1, 5, 12, 12)
    y = run(x)
    assert_close(
        y["layer"] if isinstance(y, dict) else y, by_reference(pipeline, {"x": x})["layer"]
    )
    assert resizes(run)
