"""Wrote the store and the results beside it, with the code of commit b918202 (store format 1).

    python tests/compatibility/release_1/write.py NEW_FOLDER

Never write those files again, and never change a layer here: users hold stores like this one. A
later release gets a folder of its own. Only documented names are used, since only they are stable.
"""

import dataclasses
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import convserve as cs
from convserve import ops

SIGNAL_MODEL = Path(__file__).parents[2] / "onnx/fixtures/signal-torchscript-dynamic.onnx"
LAYER_ACTIVATIONS = ("none", "relu", "relu6", "sigmoid", "silu", "hard_sigmoid", "hard_swish")


class Case(NamedTuple):
    layer: Any
    x: Any
    register: dict[str, Any] | None = None  # arguments of Client.register
    run: dict[str, Any] | None = None  # arguments of Client.run


def pixels(*shape):
    """Irregular bytes. NumPy does not promise the same random numbers in every release."""
    index = np.arange(1, math.prod(shape) + 1)
    return (index * index * 7919 % 65521 % 256).astype(np.uint8).reshape(shape)


def values(*shape):
    """From -1 to 1."""
    return pixels(*shape) / np.float32(128) - 1


def int8(*shape):
    return pixels(*shape).view(np.int8)


def side_by_side(**named_ops):
    """A pipeline in which each op reads the input and is an output."""
    return cs.Pipeline(
        "x", [cs.Node(name, op, "x") for name, op in named_ops.items()], [*named_ops]
    )


def convolutions():
    x, weight, bias = values(2, 4, 7, 6), values(4, 4, 3, 3), values(4)
    yield "conv-plain", Case(cs.Conv2d(weight), x)
    geometry = {"stride": (2, 1), "dilation": (1, 2), "padding": (1, 0, 2, 3), "groups": 2}
    every_field = cs.Conv2d(
        values(4, 2, 3, 2), bias, **geometry, padding_mode="reflect", activation="silu", flip=True
    )
    yield "conv-every-field", Case(every_field, x)
    yield "conv-int8", Case(cs.Conv2d(int8(4, 4, 3, 3), weight_scale=1 / 128), x)
    per_channel = {"weight_scale": [0.01, 0.02, 0.005, 0.001], "weight_zero_point": [-3, 0, 5, 9]}
    yield "conv-int8-per-channel", Case(cs.Conv2d(int8(4, 4, 3, 3), bias, **per_channel), x)
    yield "conv-shaped-like-keras", Case(cs.Conv2d(values(3, 3, 3, 16)), values(1, 3, 4, 18))
    even = values(2, 4, 2, 4)
    paddings = {
        f"{padding}-{mode}": cs.Conv2d(even, padding=padding, padding_mode=mode)
        for padding in ("valid", "same", "same_lower")
        for mode in ("zeros", "reflect", "replicate", "circular")
    }
    yield "conv-paddings", Case(side_by_side(**paddings), x[:1])
    fused = {kind: cs.Conv2d(4 * even, activation=kind) for kind in LAYER_ACTIVATIONS}
    yield "conv-activations", Case(side_by_side(**fused), x[:1])
    transposed = side_by_side(
        plain=ops.ConvTranspose2d(even.reshape(4, 2, 2, 4)),
        same=ops.ConvTranspose2d(weight, stride=2, padding="same"),
        same_lower=ops.ConvTranspose2d(weight, stride=2, padding="same_lower"),
        every_field=ops.ConvTranspose2d(
            values(4, 2, 3, 2), bias, **geometry, output_padding=(1, 0), activation="relu"
        ),
    )
    yield "conv-transpose", Case(transposed, x[:1, :, :4, :5])


def serving_options():
    layer, x = cs.Conv2d(values(4, 4, 3, 3) / 4, values(4), padding=1), values(1, 4, 6, 6)
    for name, options in {
        "strict": {"precision": "fp32-strict", "policy": "prefer-gpu", "batch_delay": 0.001},
        "tf32": {"precision": "tf32", "policy": "opencl"},
        "fp16": {"precision": "fp16", "policy": "opencl:1"},
        "tuned": {"policy": "cpu", "tune_shapes": [(1, 4, 6, 6), (2, 4, 3, 3)]},
        "tuned-nhwc": {"tune_shapes": [{"input": (1, 6, 6, 4)}], "layout": "nhwc"},
    }.items():
        yield f"options-{name}", Case(layer, x, options)


def elementwise():
    kinds = (*LAYER_ACTIVATIONS[1:], "clip", "leaky_relu")
    activations = side_by_side(
        **{kind: ops.Activation(kind) for kind in kinds},
        clip_both=ops.Activation("clip", -1.5, 2.5),
        clip_below=ops.Activation("clip", 0.5),
        leaky_steep=ops.Activation("leaky_relu", 0.3),
        hard_sigmoid_of_onnx=ops.Activation("hard_sigmoid", 0.2, 0.4),
        softmax=ops.Softmax(),
        softmax_of_channels=ops.Softmax(1),
    )
    yield "activations", Case(activations, 8 * values(1, 3, 4, 5))
    kinds = ("add", "subtract", "multiply", "divide", "prelu")
    nodes = [
        cs.Node("slopes", ops.Constant(values(3, 1, 1) + 2)),
        *(cs.Node(kind, ops.Binary(kind), ["left", "slopes"]) for kind in kinds),
        cs.Node("difference", ops.Binary("subtract"), ["left", "right"]),
    ]
    inputs = [cs.Input("left", (None, 3, None, 5)), "right"]
    outputs = {f"result of {kind} \u00e9": kind for kind in (*kinds, "difference")}
    x = {"left": values(2, 3, 4, 5), "right": values(5)}
    shapes = {name: array.shape for name, array in x.items()}
    yield "binary", Case(cs.Pipeline(inputs, nodes, outputs), x, {"tune_shapes": [shapes]})


def rearrangements():
    height, width = ops.Extent("x", 2), ops.Extent("x", -1)
    sizes = [
        ops.Arithmetic(kind, height, ops.Arithmetic("subtract", width, 3))
        for kind in ("add", "subtract", "multiply", "divide", "min", "max")
    ]
    moves = side_by_side(
        slice=ops.Slice([0, 1], [1, 3]),
        slice_every_field=ops.Slice([-1, 1], [-9, sizes[1]], axes=[3, 2], steps=[-2, 1]),
        split=ops.Split(2, 0),
        split_every_field=ops.Split(3, 2, axis=3),
        pad=ops.Pad([0, 1, 0, 2], [0, 0, 1, 0]),
        pad_every_field=ops.Pad([0, 0, sizes[3], 0], [0, 0, 0, sizes[4]], 1.5),
        pad_infinite=ops.Pad([0, 0, 0, 1], [0, 0, 0, 0], -math.inf),
        flatten=ops.Flatten(),
        flatten_later=ops.Flatten(3),
        reshape=ops.Reshape([0, -1, width]),
        transpose=ops.Transpose([0, 2, 3, 1]),
        resize_to_sizes=ops.Resize(size=(sizes[0], sizes[2])),
        resize_to_larger=ops.Resize(size=(sizes[5], 2)),
    )
    yield "rearrangements", Case(moves, values(2, 3, 6, 5))
    nodes = [
        cs.Node("channels", ops.Concat(), ["x", "x", "x"]),
        cs.Node("columns", ops.Concat(-1), ["channels", "channels"]),
    ]
    yield "concat", Case(cs.Pipeline("x", nodes, "columns"), values(1, 2, 2, 3))


def spatial():
    x = values(1, 2, 9, 8)
    geometry = {"stride": (2, 3), "dilation": (2, 1), "padding": (1, 0, 2, 1), "ceil_mode": True}
    pools = side_by_side(
        max=ops.Pool("max", 2),
        max_every_field=ops.Pool("max", (3, 2), **geometry),
        average=ops.Pool("average", 2, stride=1, padding="same"),
        average_same_lower=ops.Pool("average", 2, stride=1, padding="same_lower"),
        average_every_field=ops.Pool("average", (3, 2), **geometry, count_padding=True),
        global_average=ops.GlobalPool(),
        global_max=ops.GlobalPool("max"),
    )
    yield "pools", Case(pools, x)
    resizes = {
        rounding: ops.Resize(scale=(0.75, 2), coordinates="asymmetric", rounding=rounding)
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    }
    for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        resizes[coordinates] = ops.Resize("bilinear", (1, 11), coordinates=coordinates)
    yield "resizes", Case(side_by_side(**resizes), x)


def image_stages():
    normalised = {"mean": (120, 110, 100), "scale": (0.02, 0.01, 0.03)}
    for name, stage, frame, run in (
        ("rgb", ops.Image("rgb", 6), pixels(20, 30, 3), None),
        (
            "bgr",
            ops.Image("bgr", (6, 8), fit="letterbox", channels="bgr", fill=7, **normalised),
            pixels(2, 30, 20, 3),
            None,
        ),
        ("grey", ops.Image("grey", 9, fit="cover", mean=128), pixels(6, 8), {"crop": (1, 0, 6, 5)}),
        ("grey-as-rgb", ops.Image("grey", 5, channels="rgb", scale=1 / 255), pixels(12, 14), None),
        ("nv12", ops.Image("nv12", 8, fit="letterbox"), pixels(18, 24), {"frame_width": 20}),
        ("nv12-tall", ops.Image("nv12", (8, 4)), pixels(1080, 4), None),
    ):
        yield f"image-{name}", Case(side_by_side(image=stage), frame, run=run)


def networks():
    nodes = [
        cs.Node("image", ops.Image("rgb", 8, fit="cover", mean=128, scale=1 / 64), "frame"),
        cs.Node("stem", cs.Conv2d(values(8, 3, 3, 3), stride=2, activation="relu6"), "image"),
        cs.Node("depthwise", cs.Conv2d(values(8, 1, 3, 3), padding=1, groups=8), "stem"),
        cs.Node("sum", ops.Binary("add"), ["depthwise", "stem"]),
        cs.Node("rectified", ops.Activation("relu"), "sum"),
        cs.Node("pooled", ops.GlobalPool(), "rectified"),
        cs.Node("classes", cs.Conv2d(values(5, 8, 1, 1) / 4, values(5)), "pooled"),
        cs.Node("scores", ops.Flatten(), "classes"),
        cs.Node("probabilities", ops.Softmax(), "scores"),
    ]
    network = cs.Pipeline("frame", nodes, ["scores", "probabilities"])
    yield "Classifier_v1.0", Case(network, pixels(24, 32, 3))
    imported = cs.from_onnx(SIGNAL_MODEL)
    shape = [length or (64 if axis else 1) for axis, length in enumerate(imported.inputs[0].shape)]
    yield "imported", Case(imported, values(*shape))


def cases():
    groups = convolutions, serving_options, elementwise, rearrangements, spatial, image_stages
    return {name: case for group in (*groups, networks) for name, case in group()}


def results(client, name, case):
    """Each output, under the name that it has in results.npz."""
    reply = client.run_detailed(name, case.x, device="cpu", **case.run or {})
    return {f"{name}/{output}": array for output, array in reply.outputs.items()}


def check_coverage(layers):
    """Every op is there, and each of its fields has two values or more."""
    used = [it.op for layer in layers for it in getattr(layer, "nodes", ())] + layers
    for kind in (getattr(ops, name) for name in ops.__all__):
        if hasattr(kind, "tag"):
            of_kind = [op for op in used if type(op) is kind]
            assert of_kind, kind
            for field in dataclasses.fields(kind) if len(of_kind) > 1 else ():
                assert len({repr(getattr(op, field.name)) for op in of_kind}) > 1, (kind, field)


def write(folder):
    check_coverage([case.layer for case in cases().values()])
    folder.mkdir()
    cache = tempfile.TemporaryDirectory()
    flags = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--devices", "cpu"]
    flags += ["--data-dir", folder / "store", "--cache-dir", cache.name]
    command = [sys.executable, "-m", "convserve", "serve", *flags]
    with cache, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            serving = next(json.loads(line) for line in server.stderr if '"serving"' in line)
            versions, outputs = {}, {}
            with cs.Client(serving["addresses"][0]) as client:
                for name, case in cases().items():
                    stored = client.register(name, case.layer, **case.register or {})
                    versions[name] = stored.version
                    outputs |= results(client, name, case)
        finally:
            server.terminate()
            server.communicate()
    (folder / "versions.json").write_text(json.dumps(versions, indent=2) + "\n")
    np.savez_compressed(folder / "results.npz", **outputs)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
