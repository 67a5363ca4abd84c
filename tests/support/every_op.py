"""An example of every op, with each of its arguments in use somewhere."""

import numpy as np

import convserve as cs
from convserve import ops
from tests.support.filters import whole_numbers

WEIGHT = whole_numbers((4, 2, 3, 2))
HALF = ops.Arithmetic("divide", ops.Extent("x", -1), 2)
EVERY_OP = [
    ops.Conv2d(WEIGHT),
    ops.Conv2d(WEIGHT, np.arange(4), (2, 1), (1, 3), (1, 2, 3, 4), "circular", 2, "silu", True),
    ops.Conv2d(WEIGHT.astype(np.int8), padding="same", weight_scale=0.5, weight_zero_point=-3),
    ops.ConvTranspose2d(
        WEIGHT, np.arange(2), stride=2, padding="same_lower", output_padding=(1, 0)
    ),
    ops.ConvTranspose2d(WEIGHT.astype(np.int8), weight_scale=[0.5, 2], weight_zero_point=1),
    ops.Filter([1, 2, 1]),
    ops.Filter(
        np.eye(3), "symmetric", anchor=(0, 2), offset=8, flip=True, kind="magnitude", dtype="int16"
    ),
    ops.Pool("min", 3),
    ops.Activation("relu6"),
    ops.Activation("clip", 0.0),
    ops.Activation("leaky_relu", 0.0),
    ops.Binary("prelu"),
    ops.Constant(np.float32(2.5)),
    ops.Constant(WEIGHT),
    ops.Softmax(0),
    ops.Image("nv12", (6, 8), fit="cover", channels="bgr", mean=(1, 2, 3), scale=0.1, fill=0),
    ops.Image("grey", 5),
    ops.Concat(0),
    ops.Flatten(0),
    ops.Pad((0, HALF), (1, 0), -np.inf),
    ops.Reshape((0, -1, HALF)),
    ops.Reshape(()),
    ops.Slice((0, -3), (HALF, 2**31 - 1), (1, 0), (2, -1)),
    ops.Slice((), ()),
    ops.Split(3, 0, 0),
    ops.Transpose((0, 2, 1)),
    ops.Transpose(()),
    ops.GlobalPool("max"),
    ops.Pool("average", (3, 2), stride=1, padding=1, ceil_mode=True, count_padding=True),
    ops.Resize("bilinear", size=(HALF, 7), coordinates="align_corners"),
    ops.Resize(scale=(0.7, 2), rounding="ceil"),
    ops.Activation("gelu"),
    ops.Binary("less"),
    ops.Constant([[-(2**40), 3]], "int64"),
    ops.Cast("bool"),
    ops.Where(),
    ops.Quantize(0.25, 3),
    ops.Quantize([0.5, 1, 2, 4], [-1, 0, 1, 2], "int16", -2),
    ops.Resize("bicubic", (9, 5), antialias=True, cubic_a=-0.5, keep_aspect="not_larger"),
    ops.Resize(size=3, coordinates="tf_crop_and_resize", roi=(0, 0.5, 1, 2), fill=-1),
    ops.Conv3d(WEIGHT[None], [2], (1, 2, 1), (0, 1, 2, 3, 4, 5), dilation=2, activation="relu"),
    ops.Pool3d("max", (1, 2, 3), padding="same", ceil_mode=True),
    ops.MatMul(),
    ops.Einsum("ab...,bc->ac..."),
    ops.Reduce("l2", (0, -1), keepdims=False),
    ops.Reduce("sum", ()),
    ops.Normalize("group", groups=2, epsilon=0),
    ops.LogSoftmax(1),
    ops.TopK(HALF, 0, largest=False, last=True),
    ops.ArgMax(),
    ops.ArgMin(0, last=True),
    ops.Gather(1),
    ops.GatherElements(),
    ops.GatherND(1),
    ops.ScatterElements("max", 1),
    ops.ScatterND(),
    ops.GridSample("cubic", "border", align_corners=True),
    ops.DepthToSpace(2, "crd"),
    ops.SpaceToDepth(3),
    ops.Expand((HALF, 1, 1, 1)),
    ops.Tile((1, 2, HALF)),
    ops.Sizes((HALF, 3)),
    ops.NonZero(),
    ops.NonMaxSuppression(10, 0.5, 0.25, centred=True),
]
_TYPES = {
    "where": ["mask", "x", "x"],
    **dict.fromkeys(("gather", "gather_elements", "gather_nd"), ("x", "indices")),
    **dict.fromkeys(("scatter_elements", "scatter_nd"), ("x", "indices", "x")),
}


def alone(op):
    """A pipeline of this op."""
    node = cs.Node("n", op, _TYPES.get(op.tag, ["x"] * (2 if op.arity is None else op.arity)))
    inputs = [cs.Input("x", (None, 4, 8)), cs.Input("scalar", ()), "any"]
    inputs += [cs.Input("mask", dtype="bool"), cs.Input("indices", (3,), "int64")]
    return cs.Pipeline(inputs, [node], {"y": "n"})
