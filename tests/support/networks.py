"""Whole networks as ONNX models, for tests and benchmarks. None needs PyTorch."""

import math

import numpy as np
import onnx

from examples.resnet import Network, Shape, Weights, pretrained, resnet

IMAGENET_SHAPE = (1, 3, 224, 224)

# Expansion, channels, blocks and the first block's stride.
_MOBILENET_V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def seeded(seed: int = 0) -> Weights:
    """Random weights under which activations neither vanish nor blow up."""
    random = np.random.default_rng(seed)

    def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
        noise = random.standard_normal(shape, np.float32)
        if len(shape) > 1:
            return noise * math.sqrt(1.3 / math.prod(shape[1:]))
        return 0.1 * noise + name.endswith(("weight", "running_var"))

    return weights


def resnet18(shape: Shape = IMAGENET_SHAPE, *, real: bool = False) -> onnx.ModelProto:
    """With `real`, the weights of timm/resnet18.a1_in1k from the model hub."""
    return resnet(18, pretrained(18) if real else seeded(), shape)


def resnet50(shape: Shape = IMAGENET_SHAPE, *, real: bool = False) -> onnx.ModelProto:
    """With `real`, the weights of timm/resnet50.a1_in1k from the model hub."""
    return resnet(50, pretrained(50) if real else seeded(), shape)


def mobilenet_v2(shape: Shape = IMAGENET_SHAPE) -> onnx.ModelProto:
    net = Network(seeded(), shape)

    def layer(name: str, x: str, *geometry: int) -> str:
        y = net.conv(name, f"{name}.bn", x, *geometry)
        return net.node("Clip", f"{name}.relu6", y, np.array(0), np.array(6))

    x = layer("stem", "input", 32, 3, 2)
    for stage, (expansion, channels, count, stride) in enumerate(_MOBILENET_V2):
        for index in range(count):
            name, wide = f"blocks.{stage}.{index}", net.channels[x] * expansion
            y = layer(f"{name}.expand", x, wide, 1) if expansion > 1 else x
            y = layer(f"{name}.depthwise", y, wide, 3, 1 if index else stride, wide)
            y = net.conv(f"{name}.project", f"{name}.project.bn", y, channels, 1)
            x = net.node("Add", f"{name}.add", y, x) if index else y
    return net.classifier(layer("head", x, 1280, 1))


NETWORKS = {"resnet18": resnet18, "resnet50": resnet50, "mobilenet_v2": mobilenet_v2}
