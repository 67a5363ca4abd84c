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
]
_TYPES = {"where": ["mask", "x", "x"]}


def alone(op):
    """A pipeline of this op."""
    node = cs.Node("n", op, _TYPES.get(op.tag, ["x"] * (2 if op.arity is None else op.arity)))
    inputs = [cs.Input("x", (None, 4, 8)), cs.Input("scalar", ()), "any"]
    inputs += [cs.Input("mask", dtype="bool"), cs.Input("indices", (3,), "int64")]
    return cs.Pipeline(inputs, [node], {"y": "n"})
