"""What users stored with a released convserve opens, whole, in every later release."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import convserve as cs
from tests.compatibility.release_1 import write
from tests.support.server import running_server

RELEASE = Path(write.__file__).parent
VERSIONS = json.loads((RELEASE / "versions.json").read_text())
# As a share of the output's largest value. Devices and algorithms round differently.
TOLERANCES = {"fp32": 1e-4, "fp32-strict": 1e-5, "tf32": 2e-3, "fp16": 1e-2}


def with_the_released_matrix(format, *arguments, stage=cs.ops.Image, **options):
    return stage(format, *arguments, **options, matrix="bt601" if format == "nv12" else None)


@pytest.fixture(scope="module")
def cases():
    """As a program builds them once it has taken the changelog's upgrade steps."""
    with pytest.MonkeyPatch.context() as upgrade:
        upgrade.setattr(cs, "Conv2d", partial(cs.Conv2d, weight_order="oihw"))
        upgrade.setattr(cs.ops, "Image", with_the_released_matrix)
        return write.cases()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.copytree(RELEASE / "store", folder / "data")
    with running_server(folder, "--devices", "cpu") as server:
        yield server


def test_every_stored_layer_opens_with_its_version_and_options(server, cases):
    with server.client() as client:
        layers = {layer.name: layer for layer in client.list()}
    assert {name: layer.version for name, layer in layers.items()} == VERSIONS
    for name, case in cases.items():
        options, layer = case.register or {}, layers[name]
        assert layer.precision == options.get("precision", "fp32")
        assert layer.policy == options.get("policy", "fastest")
        assert layer.batch_delay == pytest.approx(options.get("batch_delay", 0))
        assert len(layer.tune_shapes) == len(options.get("tune_shapes", ()))


def test_every_stored_layer_gives_the_results_that_it_gave(server, cases):
    got = {}
    with server.client() as client, np.load(RELEASE / "results.npz") as stored:
        for name, case in cases.items():
            got |= write.results(client, name, case)
        expected = dict(stored)
    assert list(got) == list(expected)
    for key, want in expected.items():
        options = cases[key.partition("/")[0]].register or {}
        largest = np.abs(want[np.isfinite(want)]).max()
        allowed = TOLERANCES[options.get("precision", "fp32")] * largest
        np.testing.assert_allclose(got[key], want, 0, allowed, err_msg=key, strict=True)


def test_the_same_layers_built_today_have_the_same_versions(server, cases):
    """So a program that registers its layers at each start needs no `replace` after an upgrade."""
    with server.client() as client:
        for prefix in ("", "new-"):
            versions = {
                name: client.register(prefix + name, case.layer, **case.register or {}).version
                for name, case in cases.items()
            }
            assert versions == VERSIONS
        for name in cases:
            client.delete(f"new-{name}")
