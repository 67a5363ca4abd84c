"""The options that `register` and `pack` share: what a layer is, and how it is to be served."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convserve.cli.options import Layout, call_shape, one_or_more, option
from convserve.errors import InvalidArgument, invalid, shown

if TYPE_CHECKING:
    from convserve.model.options import LayerOptions
    from convserve.model.pipeline import Pipeline
    from convserve.ops.conv import Conv2d
    from convserve.ops.image import Image

_IMAGENET: dict[str, Any] = {
    "antialias": True,
    "channels": "rgb",
    "format": "rgb",
    "fit": "cover",
    "mean": [255 * mean for mean in (0.485, 0.456, 0.406)],
    "scale": [1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)],
}
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".bin")

File = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="A .onnx model, or .npy, .npz or .safetensors weights."),
]
Replace = Annotated[bool, option(None, "Overwrite other content under the name.", "--replace")]
Text = str | None


def _given(options: Any) -> dict[str, Any]:
    pairs = ((field, getattr(options, field.name)) for field in fields(options))
    return {field.name: value for field, value in pairs if value != field.default}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class LayerFlags:
    tensor: Annotated[Text, option("NAME", "Which weights of a file, as conv1.")] = None
    bias: Annotated[
        Text, option("FILE|NAME|none", "The bias.  [default: the one named like the weights]")
    ] = None
    weight_order: Annotated[
        Text, option("ORDER", "Of the weights' axes: oihw (PyTorch, ONNX) or hwio (Keras).")
    ] = None
    weight_scale: Annotated[
        Text, option("X[,...]", "Multiplies the weights. int8 ones need it.")
    ] = None
    stride: Annotated[Text, option("N|H,W", "[default: 1]")] = None
    dilation: Annotated[Text, option("N|H,W", "[default: 1]")] = None
    padding: Annotated[
        Text, option("PADDING", "N, H,W or T,L,B,R; valid, same or same_lower.  [default: 0]")
    ] = None
    padding_mode: Annotated[Text, option("MODE", "zeros, reflect, replicate or circular.")] = None
    groups: Annotated[int, option("N", "A 2-D kernel is repeated for each group.")] = 1
    activation: Annotated[
        Text, option("KIND", "relu, relu6, sigmoid, silu, hard_sigmoid or hard_swish.")
    ] = None
    flip: Annotated[bool, option(None, "Convolve rather than correlate.", "--flip")] = False

    def build(self, file: Path) -> "Conv2d":
        from convserve.cli.files.convolution import convolution
        from convserve.cli.files.weights import read_weights

        settings = {k: v for k, v in _given(self).items() if k not in ("tensor", "bias")}
        for name in settings.keys() & {"stride", "dilation", "padding", "weight_scale"}:
            if name == "weight_scale":
                settings[name] = one_or_more(_flag(name), settings[name], float)
            elif not settings[name][:1].isalpha():
                settings[name] = one_or_more(_flag(name), settings[name], int)
        arrays: dict[str, Any] = read_weights(file, self.tensor, self.bias)
        return convolution(**arrays | settings)


@dataclass(frozen=True)
class ImageFlags:
    image: Annotated[
        Text,
        option(
            "FORMAT",
            "Take frames in this format: rgb, bgr, rgba, bgra, grey, nv12, nv21, "
            "i420, yuyv, uyvy or jpeg.",
        ),
    ] = None
    imagenet: Annotated[
        bool, option(None, "Prepare frames as for ImageNet classifiers.", "--imagenet")
    ] = False
    size: Annotated[Text, option("N|H,W", "To resize frames to.  [default: the model's]")] = None
    fit: Annotated[Text, option("FIT", "stretch, letterbox or cover.")] = None
    channels: Annotated[Text, option("ORDER", "The network's: rgb, bgr or grey.")] = None
    mean: Annotated[Text, option("X[,X,X]", "Subtracted from pixels of 0 to 255.")] = None
    scale: Annotated[Text, option("X[,X,X]", "Multiplies them after that.")] = None
    fill: Annotated[int | None, option("N", "A letterbox's pixel value.  [default: 114]")] = None
    matrix: Annotated[
        Text, option("MATRIX", "Of YUV frames: bt601 or bt709.  [default: by the frame's height]")
    ] = None
    range: Annotated[Text, option("RANGE", "Of YUV frames: limited (default) or full.")] = None
    antialias: Annotated[
        bool | None,
        option(
            None,
            "Smooth frames as they shrink, as Pillow does.  [default: with --imagenet]",
            "--antialias/--no-antialias",
            show_default=False,
        ),
    ] = None

    def build(self, model: "Pipeline") -> "Image | None":
        from convserve.ops.image import Image

        settings = _given(self)
        if not settings:
            return None
        if self.image is None and not self.imagenet:
            raise InvalidArgument(f"{_flag(next(iter(settings)))} needs --image or --imagenet.")
        if settings.pop("image", None) is not None:
            settings["format"] = self.image
        for name in settings.keys() & {"mean", "scale"}:
            settings[name] = one_or_more(_flag(name), settings[name], float)
        settings["size"] = one_or_more("--size", self.size, int) if self.size else _size_of(model)
        preset = _IMAGENET if settings.pop("imagenet", False) else {}
        return Image(**preset | settings)


def _size_of(model: "Pipeline") -> list[int]:
    from convserve.cli.graph import Graph

    shape = model.inputs[0].shape or ()
    last = len(shape) == 4 and Graph.of(model).channels_last(model.inputs[0].name, shape)
    size = [n for n in (shape[1:3] if last else shape[2:]) if n is not None]
    if len(size) != 2:
        raise InvalidArgument("the image stage needs --size, since the model fixes none.")
    return size


def serving_options(
    precision: Annotated[str, option("PRECISION", "fp32, fp32-strict, tf32 or fp16.")] = "fp32",
    policy: Annotated[
        str, option("POLICY", "fastest, prefer-gpu, or the one device to use.")
    ] = "fastest",
    tune_shape: Annotated[
        list[str] | None, option("SHAPE", "An input shape to tune for, as you send it. Repeats.")
    ] = None,
    layout: Layout = "nchw",
    batch_delay: Annotated[float, option("SECONDS", "How long a lone call may wait.")] = 0.0,
) -> "LayerOptions":
    from convserve.model.options import CallShape, LayerOptions

    shapes = (CallShape(call_shape("--tune-shape", text), layout) for text in tune_shape or ())
    return LayerOptions(precision, policy, tuple(shapes), batch_delay)


Outputs = Annotated[
    list[str] | None,
    option("NAME", "An ONNX tensor or node to stop at. Repeats.", "--outputs"),
]


def load(
    file: Path, outputs: list[str] | None, layer: LayerFlags, frames: ImageFlags
) -> "Pipeline":
    from convserve.cli.files.arrays import SUFFIXES
    from convserve.model.onnx import from_onnx
    from convserve.model.pipeline import Node, Pipeline, as_pipeline

    suffix = file.suffix.lower()
    if suffix in _PICKLES:
        raise InvalidArgument(
            f"{shown(str(file))} looks like a pickle, which could run any code and is never "
            "loaded. Export the model to ONNX, or save its weights as safetensors."
        )
    if suffix == ".onnx":
        if given := _given(layer):
            raise InvalidArgument(f"{_flag(next(iter(given)))} is for weights, not an ONNX model.")
        model = from_onnx(file, outputs)
        stage = frames.build(model)
        return model if stage is None else from_onnx(file, outputs, image=stage)
    if suffix not in SUFFIXES:
        raise invalid("the file", str(file), "a .onnx, .npy, .npz or .safetensors file")
    if outputs:
        raise InvalidArgument("--outputs is for an ONNX model, not weights.")
    conv = layer.build(file)
    if (stage := frames.build(as_pipeline(conv))) is None:
        return as_pipeline(conv)
    nodes = Node("image", stage.feeding(conv.in_channels), "input"), Node("conv", conv, "image")
    pipeline = Pipeline("input", nodes, {"output": "conv"})
    pipeline.shapes({"input": (1, 1, 1)})  # the stage's size and channels must suit the layer
    return pipeline
