"""The options that `register` and `pack` share: what a layer is, and how it is to be served."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convserve.cli.commands.register_stages import (
    DetectFlags,
    ImageFlags,
    with_labels_from,
    with_stages,
)
from convserve.cli.options import (
    Layout,
    Text,
    call_shape,
    flag_name,
    given_flags,
    one_or_more,
    option,
)
from convserve.errors import InvalidArgument, invalid, shown

if TYPE_CHECKING:
    from convserve.model.options import LayerOptions
    from convserve.model.pipeline import Pipeline
    from convserve.ops.conv import Conv2d
    from convserve.ops.filter import Filter

_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".bin")

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A .onnx model, what `quantize` wrote, or weights: .npy, .npz or .safetensors.",
    ),
]
Replace = Annotated[bool, option(None, "Overwrite other content under the name.", "--replace")]


@dataclass(frozen=True)
class LayerFlags:
    tensor: Annotated[
        Text, option("NAME", "Which of a file's arrays are the weights, as conv1.")
    ] = None
    bias: Annotated[
        Text,
        option(
            "FILE|NAME|none", "The bias's file or name.  [default: the one named like the weights]"
        ),
    ] = None
    weight_order: Annotated[
        Text, option("ORDER", "The weights' axes: oihw (PyTorch, ONNX) or hwio (Keras).")
    ] = None
    weight_scale: Annotated[
        Text, option("X[,...]", "Multiply the weights by this. int8 ones need it.")
    ] = None
    stride: Annotated[Text, option("N|H,W", "Step between outputs.  [default: 1]")] = None
    dilation: Annotated[Text, option("N|H,W", "Step between taps.  [default: 1]")] = None
    padding: Annotated[
        Text, option("PADDING", "N, H,W or T,L,B,R; valid, same or same_lower.  [default: 0]")
    ] = None
    padding_mode: Annotated[Text, option("MODE", "zeros, reflect, replicate or circular.")] = None
    groups: Annotated[int | None, option("N", "A 2-D kernel is repeated for each group.")] = None
    activation: Annotated[
        Text, option("KIND", "relu, relu6, sigmoid, silu, hard_sigmoid or hard_swish.")
    ] = None
    flip: Annotated[bool, option(None, "Convolve rather than correlate.", "--flip")] = False
    border: Annotated[
        Text,
        option(
            "MODE",
            "A filter's: reflect, symmetric, replicate, zeros or circular.  [default: reflect]",
        ),
    ] = None
    anchor: Annotated[
        Text, option("X,Y", "The filter's tap over each pixel.  [default: the middle]")
    ] = None
    offset: Annotated[float | None, option("X", "Add this to a filter's result.")] = None
    kind: Annotated[Text, option("KIND", "A filter's: linear, magnitude, max or min.")] = None
    dtype: Annotated[Text, option("TYPE", "Of a filter's result.  [default: the input's]")] = None

    def build(self, file: Path, staged: bool) -> "Conv2d | Filter":
        """`staged` is whether an image stage comes first."""
        from convserve.cli.files.convolution import layer_of
        from convserve.cli.files.weights import read_weights

        settings = {k: v for k, v in given_flags(self).items() if k not in ("tensor", "bias")}
        for name in settings.keys() & {"stride", "dilation", "padding", "weight_scale", "anchor"}:
            if name == "weight_scale":
                settings[name] = one_or_more(flag_name(name), settings[name], float)
            elif not settings[name][:1].isalpha():
                settings[name] = one_or_more(flag_name(name), settings[name], int)
        arrays: dict[str, Any] = read_weights(file, self.tensor, self.bias)
        return layer_of(arrays | settings, staged)


def serving_options(
    precision: Annotated[str, option("PRECISION", "fp32, fp32-strict, tf32 or fp16.")] = "fp32",
    policy: Annotated[
        str, option("POLICY", "Where to run it: fastest, prefer-gpu, or one device.")
    ] = "fastest",
    tune_shape: Annotated[
        list[str] | None, option("SHAPE", "An input shape to tune for, as you send it. Repeats.")
    ] = None,
    layout: Layout = "nchw",
    batch_delay: Annotated[
        float, option("SECONDS", "How long a call may wait to share a batch.")
    ] = 0.0,
) -> "LayerOptions":
    from convserve.model.options import CallShape, LayerOptions

    shapes = (CallShape(call_shape("--tune-shape", text), layout) for text in tune_shape or ())
    return LayerOptions(precision, policy, tuple(shapes), batch_delay)


Outputs = Annotated[
    list[str] | None,
    option("NAME", "An ONNX tensor or node to stop at. Repeats.", "--outputs"),
]


Labels = Annotated[
    Path | None,
    option("FILE", "Class names: lines, numbered lines or JSON.  [default: the model's own]"),
]


def load(
    file: Path,
    outputs: list[str] | None,
    labels: Path | None,
    layer: LayerFlags,
    frames: ImageFlags,
    boxes: DetectFlags,
) -> "Pipeline":
    from convserve.cli.files.arrays import SUFFIXES
    from convserve.cli.files.layers import holds_layer, read_layer

    suffix = file.suffix.lower()
    if suffix in _PICKLES:
        raise InvalidArgument(
            f"{shown(str(file))} looks like a pickle, which could run any code and is never "
            "loaded. Export the model to ONNX, or save its weights as safetensors."
        )
    if suffix == ".onnx":
        if given := given_flags(layer):
            raise InvalidArgument(
                f"{flag_name(next(iter(given)))} is for weights, not an ONNX model."
            )
        model = with_stages(file, outputs, frames, boxes)
    elif suffix not in SUFFIXES:
        raise invalid("the file", str(file), "a .onnx, .npy, .npz or .safetensors file")
    elif holds_layer(file):
        given = given_flags(layer) | given_flags(frames) | given_flags(boxes)
        if given or outputs:
            raise InvalidArgument(
                f"{shown(str(file))} is a whole layer; {flag_name(next(iter(given), 'outputs'))} "
                "is for the command that made it."
            )
        model = read_layer(file)
    elif outputs or boxes.build():
        raise InvalidArgument(
            f"--{'outputs' if outputs else 'detect'} is for an ONNX model, not weights."
        )
    else:
        model = _one_layer(layer.build(file, bool(given_flags(frames))), frames)
    return model if labels is None else with_labels_from(labels, model)


def _one_layer(conv: "Conv2d | Filter", frames: ImageFlags) -> "Pipeline":
    from convserve.model.pipeline import Node, Pipeline, as_pipeline
    from convserve.ops.filter import Filter

    if isinstance(conv, Filter) or (stage := frames.build(as_pipeline(conv), {})) is None:
        return as_pipeline(conv)
    nodes = Node("image", stage.feeding(conv.in_channels), "input"), Node("conv", conv, "image")
    pipeline = Pipeline("input", nodes, {"output": "conv"})
    pipeline.shapes({"input": (1, 1, 1)})  # the stage's size and channels must suit the layer
    return pipeline
