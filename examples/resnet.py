"""Writes a pretrained ResNet as an ONNX file, with ImageNet's labels and a photograph to try.

pip install onnx huggingface-hub scikit-image
python examples/resnet.py         # resnet18.onnx, imagenet.txt and cat.jpg
python examples/resnet.py 50
"""

import argparse
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

Weights = Callable[[str, tuple[int, ...]], np.ndarray]  # by PyTorch's name, and shape
Shape = tuple[int | str, ...]  # a string is a symbolic length

FLOAT = onnx.TensorProto.FLOAT
BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Network:
    """An ONNX graph under construction. A node and its result have the same name."""

    def __init__(self, weights: Weights, shape: Shape) -> None:
        self.weights = weights
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {"input": shape[1]}

    def node(self, op: str, name: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = []
        for index, item in enumerate(inputs):
            names.append(item if isinstance(item, str) else f"{name}.{index}")
            if not isinstance(item, str):
                self.constants.append(numpy_helper.from_array(np.float32(item), names[-1]))
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        self.channels[name] = self.channels[names[0]]
        return name

    def conv(
        self,
        name: str,
        norm: str,
        x: str,
        channels: int,
        kernel: int,
        stride: int = 1,
        groups: int = 1,
    ) -> str:
        """A convolution with the batch normalisation `norm` folded in, as PyTorch exports it."""
        shape = channels, self.channels[x] // groups, kernel, kernel
        gain, shift, mean, variance = (
            self.weights(f"{norm}.{part}", (channels,))
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / np.sqrt(variance + 1e-5)
        weight = self.weights(f"{name}.weight", shape) * gain.reshape(-1, 1, 1, 1)
        window = {"kernel_shape": shape[2:], "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        self.node("Conv", name, x, weight, shift - mean * gain, group=groups, **window)
        self.channels[name] = channels
        return name

    def classifier(self, x: str) -> onnx.ModelProto:
        weight = self.weights("fc.weight", (1000, self.channels[x]))
        x = self.node("Flatten", "flatten", self.node("GlobalAveragePool", "pool", x))
        self.node("Gemm", "logits", x, weight, self.weights("fc.bias", (1000,)), transB=1)
        source = helper.make_tensor_value_info("input", FLOAT, self.shape)
        result = helper.make_tensor_value_info("logits", FLOAT, (self.shape[0], 1000))
        graph = helper.make_graph(self.nodes, "classifier", [source], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _block(net: Network, name: str, x: str, layers: list[tuple[int, int, int]], stride: int) -> str:
    y = x
    for number, layer in enumerate(layers, 1):
        y = net.conv(f"{name}.conv{number}", f"{name}.bn{number}", y, *layer)
        if number < len(layers):
            y = net.node("Relu", f"{name}.relu{number}", y)
    if net.channels[x] != net.channels[y]:
        x = net.conv(f"{name}.downsample.0", f"{name}.downsample.1", x, net.channels[y], 1, stride)
    return net.node("Relu", name, net.node("Add", f"{name}.add", y, x))


def resnet(depth: int, weights: Weights, shape: Shape) -> onnx.ModelProto:
    net = Network(weights, shape)
    x = net.node("Relu", "relu", net.conv("conv1", "bn1", "input", 64, 7, 2))
    x = net.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(BLOCKS[depth]):
        width = 64 << stage
        for index in range(count):
            stride = 2 if stage and not index else 1
            if depth == 18:
                layers = [(width, 3, stride), (width, 3, 1)]
            else:
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            x = _block(net, f"layer{stage + 1}.{index}", x, layers, stride)
    return net.classifier(x)


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def pretrained(depth: int) -> Weights:
    arrays = load_file(download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    return lambda name, shape: arrays[name].reshape(shape)


def imagenet_labels() -> list[str]:
    names = json.loads(download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("depth", type=int, nargs="?", default=18, choices=BLOCKS)
    depth = parser.parse_args().depth
    onnx.save(resnet(depth, pretrained(depth), ("batch", 3, 224, 224)), f"resnet{depth}.onnx")
    Path("imagenet.txt").write_text("\n".join(imagenet_labels()) + "\n", encoding="utf-8")
    print(f"Wrote resnet{depth}.onnx and imagenet.txt")
    if not Path("cat.jpg").exists():
        # Stefan van der Walt's photograph (CC0), which comes with scikit-image.
        Image.open(files("skimage") / "data/chelsea.png").save("cat.jpg", quality=95)
        print("Wrote cat.jpg")


if __name__ == "__main__":
    main()
