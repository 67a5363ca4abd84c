"""A network at a size near an earlier one is planned without a search."""

import pytest

import convserve as cs
from convserve.engine.planning import planner
from tests.onnx.test_blocks import path_of
from tests.support.devices import prepare_on
from tests.support.onnx_models import assert_close, by_onnxruntime, normal


@pytest.mark.parametrize("name", ["transformer", "restorer"])
def test_a_near_width_is_right_and_needs_no_search(device, monkeypatch, name):
    if device.info.name != "cpu":
        pytest.skip("each shape costs several builds")
    searches, search = [], planner.FormSearch
    monkeypatch.setattr(planner, "FormSearch", lambda *given: searches.append(1) or search(*given))
    path = path_of(name, "torchscript")
    run = prepare_on(device, cs.from_onnx(path))
    for width in range(64, 100, 4):
        x = normal(1, 3, 16, width)
        assert_close(run(x), by_onnxruntime(path, {"input": x})["output"])
    assert 1 <= len(searches) <= 3
