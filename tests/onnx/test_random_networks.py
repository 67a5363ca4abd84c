"""Operators in orders that no fixture has, where one's view or fusion meets the next."""

import numpy as np
import pytest

import convserve as cs
from tests.support.onnx_models import assert_close, by_onnxruntime, normal, parse
from tests.support.random_networks import RandomNetwork


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_they_compute_what_onnxruntime_does(first):
    for seed in range(first, first + 40):
        network = RandomNetwork(seed)
        found = cs.prepare(cs.from_onnx(network.model), tune="off")(network.x)
        for name, expected in by_onnxruntime(network.model, {"x": network.x}).items():
            bound = 1e-3 * np.abs(expected).max(initial=0.1)
            np.testing.assert_allclose(found[name], expected, 0, bound, strict=True, err_msg=seed)


@pytest.mark.parametrize("half", ["a", "b"])
def test_instance_normalisation_of_half_the_channels(half):
    body = f"a, b = Split<axis=1, num_outputs=2>(x) y = InstanceNormalization({half}, gain, shift)"
    model = parse("float[2,8,5,6] x", body, gain=normal(4), shift=normal(4, seed=1))
    x = normal(2, 8, 5, 6)
    assert_close(cs.prepare(cs.from_onnx(model))(x), by_onnxruntime(model, {"x": x})["y"])
