"""`register` and `pack`."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.samples import CLASSIFIER, PIXELS, WEIGHT
from tests.support.onnx_models import FIXTURES
from tests.support.server import eventually


def test_a_packed_file_is_served_once_copied(convserve, server, client):
    flags = "--imagenet --precision fp32-strict"
    packed = convserve.json(f"pack packed {flags} --data-dir fleet", CLASSIFIER)
    assert convserve.json(f"register direct {flags}", CLASSIFIER)["version"] == packed["version"]
    (server.data_dir / "packed.safetensors").write_bytes(Path(packed["path"]).read_bytes())
    eventually(lambda: len(client.list()) == 2, "the copied layer")
    np.testing.assert_allclose(
        client.run("packed", PIXELS), client.run("direct", PIXELS), atol=1e-5
    )


def test_every_layer_flag_arrives(packed):
    np.save("w.npy", WEIGHT)
    layer = packed(
        "w.npy --stride 2x3 --dilation 2 --padding [1,2,3,4] --padding-mode reflect --groups 2 "
        "--activation relu6 --flip"
    )
    settings = layer.stride, layer.dilation, layer.padding, layer.padding_mode, layer.groups
    assert settings == ((2, 3), (2, 2), (1, 2, 3, 4), "reflect", 2)
    assert (layer.activation, layer.flip) == ("relu6", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("none.npy", "cannot read 'none.npy': No such file"),
        ("w.csv", "expected a .onnx, .npy, .npz or .safetensors file"),
        ("w.npy --stride 1.5", "--stride is '1.5'"),
        ("w.npy --padding full", "padding is 'full'"),
        ("w.npy --mean 3", "--mean needs --image"),
        ("w.npy --image rgb", "needs --size"),
        ("w.npy --image grey --channels grey --size 8", "the layer takes 3"),
        ("w.npy --outputs y", "--outputs is for an ONNX model"),
        ("w.npy --tune-shape 1,4,8,8", "the layer takes 3"),
        (f"{FIXTURES}/unet-dynamo-static.onnx --stride 2", "--stride is for weights"),
    ],
)
def test_flags_that_do_not_fit_are_refused_before_anything_is_written(offline, arguments, words):
    np.save("w.npy", WEIGHT)
    assert words in offline.error(f"pack layer {arguments}")
    assert not Path("layer.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "smooths"),
    [
        ("--imagenet", True),
        ("--image rgb --antialias", True),
        ("--image rgb", False),
        ("--imagenet --no-antialias", False),
    ],
)
def test_imagenet_smooths_as_it_shrinks(convserve, client, flags, smooths):
    np.save("one.npy", [[1]])
    convserve(f"register m one.npy --groups 3 --size 4 --mean 0 --scale 1 {flags}")
    stripes = np.zeros((20, 20, 3), np.uint8)
    stripes[:, ::2] = 255
    assert (np.abs(client.run("m", stripes) - 127.5).max() < 16) == smooths
    assert ("antialias" in convserve("show m")) == smooths
