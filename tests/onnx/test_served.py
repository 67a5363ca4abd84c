"""Whole networks through a server process, against ONNX Runtime."""

from functools import cache
from importlib.resources import files

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

import convserve as cs
from tests.support import networks
from tests.support.onnx_models import FIXTURES, assert_close, by_onnxruntime, normal
from tests.support.tools import missing

MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
# scikit-image's photographs, and the ImageNet classes that describe each.
PHOTOGRAPHS = {"chelsea.png": (281, 282, 285), "coffee.png": (967,)}


@cache
def pretrained(name):
    try:
        return networks.NETWORKS[name](real=True)
    except OSError as error:
        return missing("model-hub", f"cannot fetch the weights of {name}: {error}")


def photograph(name):
    with Image.open(files("skimage") / "data" / name) as picture:
        pixels = np.asarray(ImageOps.fit(picture.convert("RGB"), (224, 224)), np.float32)
    return ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[np.newaxis].copy()


def test_the_stem_and_first_block_of_resnet18(server, client, target):
    model, x = onnx.ModelProto(), photograph("astronaut.png")
    model.CopyFrom(pretrained("resnet18"))
    client.register("stem", cs.from_onnx(model, outputs="layer1.0"))
    before = server.metrics()
    reply = client.run_detailed("stem", x, device=target, kernel_times=True)

    model.graph.output.add(name="layer1.0")
    assert_close(reply.output, by_onnxruntime(model, {"input": x})["layer1.0"])
    assert reply.device == target
    timed = {kernel.node for kernel in reply.kernels if kernel.seconds > 0}
    assert timed - {"output"} == {"conv1", "maxpool", "layer1.0.conv1", "layer1.0.conv2"}
    after = server.metrics()
    for kernel in reply.kernels:
        name = "convserve_kernel_duration_seconds_sum"
        labels = {"device": target, "algorithm": kernel.algorithm, "stage": kernel.stage}
        assert after.total(name, **labels) > before.total(name, **labels)
        assert after.total("convserve_node_seconds_total", node=kernel.node, device=target) > 0


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_pretrained_resnet_classifies_photographs(client, target, name):
    model = pretrained(name)
    client.register(name, cs.from_onnx(model))
    for file, classes in PHOTOGRAPHS.items():
        x = photograph(file)
        logits = client.run(name, x, device=target)
        expected = by_onnxruntime(model, {"input": x})["logits"]
        assert_close(logits, expected, 1e-4)
        assert np.argsort(-logits[0])[:5].tolist() == np.argsort(-expected[0])[:5].tolist()
        assert logits.argmax() in classes


@pytest.mark.parametrize("way", ["torchscript-dynamic", "dynamo-static"])
@pytest.mark.parametrize(
    ("network", "size"),
    [
        ("mobilenet_v2", (64, 64)),
        ("mobilenet_v3", (64, 64)),
        ("unet", (44, 38)),
        ("detector", (64, 96)),
    ],
)
def test_an_exported_network(client, target, network, size, way):
    name, x = f"{network}-{way}", normal(1, 3, *size)
    client.register(name, cs.from_onnx(FIXTURES / f"{name}.onnx"))
    actual = client.run(name, x, device=target)
    expected = by_onnxruntime(FIXTURES / f"{name}.onnx", {"input": x})["output"]
    assert_close(actual, expected)
    if network == "detector":  # its boxes are a thousand times its scores
        assert_close(actual[:, 4:], expected[:, 4:])
