"""Sound layers that between them use every op, for the fuzzer to start from."""

import numpy as np

import convserve as cs
from convserve import ops
from tests.support.filters import whole_numbers

SHAPE = (1, 4, 9, 9)
FRAME_SHAPE = (12, 10)


def _chain(*steps):
    names = ["x", *(f"n{index}" for index in range(len(steps)))]
    nodes = [cs.Node(names[index + 1], op, names[index]) for index, op in enumerate(steps)]
    return cs.Pipeline("x", nodes, names[-1])


def _conv(*shape, **options):
    return cs.Conv2d(whole_numbers(shape), np.ones(shape[0]), **options)


_QUANTISED = cs.Conv2d(np.ones((3, 4, 1, 1), np.int8), weight_scale=0.5, weight_zero_point=1)
_BRANCHES = [
    cs.Node("n0", _conv(4, 4, 3, 3, padding="same"), "x"),
    cs.Node("n1", ops.Binary("add"), ["n0", "x"]),
    cs.Node("n2", ops.Constant(np.ones((4, 1, 1)))),
    cs.Node("n3", ops.Binary("prelu"), ["n1", "n2"]),
    cs.Node("n4", ops.Concat(1), ["n3", "x"]),
]
SPECIMENS = {
    "dense": _chain(_conv(8, 4, 3, 3, padding=1, activation="relu")),
    "depthwise": _chain(_conv(4, 1, 5, 5, groups=4, padding=2, padding_mode="reflect")),
    "strided": _chain(_conv(6, 2, 2, 3, groups=2, stride=2, dilation=(2, 1), flip=True)),
    "quantised": _chain(_QUANTISED, ops.Activation("clip", 0, 6)),
    "transposed": _chain(ops.ConvTranspose2d(whole_numbers((4, 2, 3, 3)), stride=2, padding=1)),
    "pools": _chain(ops.Pool("max", 3, stride=2, padding=1), ops.Pool("average", 2)),
    "resizes": _chain(ops.Resize("bilinear", size=(5, 13)), ops.Resize(scale=(2, 2))),
    "head": _chain(ops.GlobalPool(), ops.Flatten(), ops.Softmax()),
    "cuts": _chain(ops.Split(2, 1), ops.Slice((1,), (8,), (2,), (2,)), ops.Pad((0,) * 4, (1,) * 4)),
    "moves": _chain(
        ops.Reshape((ops.Arithmetic("multiply", ops.Extent("x", 0), 2), 2, -1)),
        ops.Transpose((2, 0, 1)),
    ),
    "branches": cs.Pipeline([cs.Input("x", (None, 4, None, None))], _BRANCHES, ["n4", "n0"]),
    "camera": _chain(ops.Image("nv12", (6, 7), fit="letterbox"), _conv(2, 3, 1, 1)),
    "detector": _chain(_conv(7, 4, 1, 1), ops.Reshape((0, 7, -1))).changed(
        inputs=[cs.Input("x", SHAPE)],
        detect=ops.Detect(head="yolov8", task="obb"),
        metadata={"names": "{0: 'a', 1: 'b'}"},
    ),
}
