"""Each op's arguments and shape arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convserve as cs
from convserve import ops
from convserve.engine.run.frames import stage_frame
from convserve.ops.frame_mapping import Box

W = np.ones((4, 2, 3, 3), np.float32)
W8 = W.astype(np.int8)
IMAGE = (2, 2, 10, 7)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (cs.Conv2d(W), [IMAGE], (2, 4, 8, 5)),
        (cs.Conv2d(W, stride=np.array(2), padding=(0, 1, 3, 0)), [IMAGE], (2, 4, 6, 3)),
        (cs.Conv2d(W, dilation=(4, 3), groups=2), [(1, 4, 10, 7)], (1, 4, 2, 1)),
        (
            ops.ConvTranspose2d(W, stride=2, padding=1, output_padding=1),
            [(1, 4, 3, 5)],
            (1, 2, 6, 10),
        ),
        (ops.ConvTranspose2d(W, stride=2, padding="same", groups=2), [(1, 4, 3, 5)], (1, 4, 6, 10)),
        (ops.Pool("max", 2), [IMAGE], (2, 2, 5, 3)),
        (ops.Pool("max", 2, ceil_mode=True), [IMAGE], (2, 2, 5, 4)),
        (ops.Pool("average", 2, padding=1, ceil_mode=True), [(1, 1, 5, 4)], (1, 1, 3, 3)),
        (ops.GlobalPool(), [IMAGE], (2, 2, 1, 1)),
        (ops.Resize(scale=0.7), [IMAGE], (2, 2, 7, 4)),
        (ops.Resize("bilinear", size=3), [IMAGE], (2, 2, 3, 3)),
        (ops.Binary("add"), [(2, 1, 7), (3, 1)], (2, 3, 7)),
        (ops.Concat(-1), [(2, 3), (2, 1), (2, 2)], (2, 6)),
        (ops.Slice([-1, 2], [-99, 99], [2, 3], [-3, 2]), [IMAGE], (2, 2, 4, 3)),
        (ops.Split(3, 2, axis=3), [IMAGE], (2, 2, 10, 1)),
        (ops.Pad((1, 0), (2, 3)), [(2, 2)], (5, 5)),
        (ops.Flatten(-1), [IMAGE], (40, 7)),
        (ops.Reshape((0, -1, 7)), [IMAGE], (2, 20, 7)),
        (ops.Transpose((0, 2, 3, 1)), [IMAGE], (2, 10, 7, 2)),
        (ops.Image("grey", (4, 5)), [(3, 100, 64)], (3, 1, 4, 5)),
    ],
)
def test_output_shape(op, inputs, expected):
    assert op.output_shape(*inputs) == expected


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(*[st.integers(1, most) for most in (40, 5, 4, 3)])
def test_same_padding_covers_the_input_and_puts_the_odd_pixel_as_named(size, k, stride, dilation):
    upper, lower = (
        cs.Conv2d(np.ones((1, 1, k, 1)), stride=stride, dilation=dilation, padding=name)
        for name in ("same", "same_lower")
    )
    assert upper.output_shape((1, 1, size, 1))[2] == math.ceil(size / stride)
    top, _, bottom, _ = upper.pads((size, 1))
    assert bottom - top in (0, 1)
    assert lower.pads((size, 1)) == (bottom, 0, top, 0)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: cs.Conv2d(W[0]), "weight.shape is [2, 3, 3]; expected four axes"),
        (lambda: cs.Conv2d(W[:0]), "none empty"),
        (lambda: cs.Conv2d([[1], [1, 2]]), "weight is not an array of numbers"),
        (lambda: cs.Conv2d(W * 1j), "weight.dtype is 'complex64'"),
        (lambda: cs.Conv2d(W * np.float64(1e39)), "weight[0, 0, 0, 0] is inf"),
        (lambda: cs.Conv2d(W, [1, 2]), "bias.shape is [2]; expected [4]"),
        (lambda: cs.Conv2d(W, stride=0), "stride is 0"),
        (lambda: cs.Conv2d(W, stride=1.0), "stride is 1.0; expected a whole number"),
        (lambda: cs.Conv2d(W, dilation=True), "dilation is True"),
        (lambda: cs.Conv2d(W, padding=(1, 2, 3)), "padding is [1, 2, 3]"),
        (lambda: cs.Conv2d(W, padding=-1), "padding is -1"),
        (lambda: cs.Conv2d(W, groups=3), "groups is 3; expected a divisor"),
        (lambda: cs.Conv2d(W, activation="tanh"), "activation is 'tanh'; expected one of none"),
        (lambda: cs.Conv2d(W, flip="no"), "flip is 'no'"),
        (lambda: cs.Conv2d(W, weight_order="nhwc"), "weight_order is 'nhwc'"),
        (lambda: cs.Conv2d(np.ones((3, 3, 3, 16))), 'with a 3x16 kernel (weight_order="oihw") or'),
        (lambda: cs.Conv2d(np.ones((3, 3, 3, 32)), np.ones(32)), '(weight_order="hwio")'),
        (lambda: cs.Conv2d(np.ones((5, 5, 2, 8))).output_shape(IMAGE), "came from Keras"),
        (lambda: cs.Conv2d(W8), "weight_scale is missing"),
        (lambda: cs.Conv2d(W, weight_scale=1), "expected int8"),
        (lambda: cs.Conv2d(W8, weight_scale=[1, 2]), "weight_scale.shape is [2]"),
        (lambda: cs.Conv2d(W8, weight_scale=1e38), "keeps the weights finite"),
        (lambda: cs.Conv2d(W8, weight_scale=1, weight_zero_point=128), "fit int8"),
        (lambda: cs.Conv2d(W).output_shape((1, 3, 5, 5)), "input has 3 channels"),
        (lambda: cs.Conv2d(W).output_shape((1, 2, 2, 5)), "at least the kernel's 3x3"),
        (lambda: cs.Conv2d(W, padding=2, padding_mode="reflect").pads((2, 9)), "at most 1 rows"),
        (lambda: ops.Activation("relu", 1), "relu has no alpha"),
        (lambda: ops.Activation("leaky_relu", 10**400), "expected a finite number"),
        (lambda: ops.Activation("clip", math.nan), "alpha is nan"),
        (lambda: ops.Pool("max", 2, padding=2), "less than the kernel's 2x2"),
        (lambda: ops.Resize(size=2, scale=2), "either size or scale"),
        (lambda: ops.Resize(scale=0), "positive"),
        (lambda: ops.Resize(size=(1, 10**8)).output_shape(IMAGE), "at most 4194304 each"),
        (lambda: ops.Slice([0], [1], steps=[0]), "no zero"),
        (lambda: ops.Slice([0, 0], [1, 1], [1, -1]).output_shape((2, 2)), "each axis once"),
        (lambda: ops.Reshape((-1, -1)).output_shape((4,)), "as many values as [4]"),
        (lambda: ops.Transpose((1, 1)), "each axis once"),
        (lambda: ops.Binary("add").output_shape((2,), (3,)), "do not broadcast"),
        (lambda: ops.Concat(0).output_shape((2, 3), (2, 4)), "differ on an axis other than 0"),
        (lambda: ops.Softmax(2).output_shape((2, 3)), "axis is 2"),
        (lambda: ops.Image("rgb", 8, channels="cmyk"), "channels is 'cmyk'"),
        (lambda: ops.Image("rgb", 8, matrix="bt709"), "for YUV formats"),
        (lambda: ops.Image("yv12", 8), "format is 'yv12'"),
        (lambda: ops.Image("rgb", 8, mean=(1, 2)), "one for each of 3 channels"),
        (lambda: ops.Image("rgb", 8).mapping((10, 10), Box(5, 5, 6, 1)), "inside a frame 10 wide"),
        (lambda: ops.Image("nv12", 8).frame_size((1, 7, 8)), "NV12"),
        (lambda: stage_frame(ops.Image("rgb", 8), np.zeros((4, 4, 3))), "frame dtype is 'float64'"),
        (lambda: stage_frame(ops.Image("rgb", 8), np.zeros((4, 4, 4), "u1")), "[height, width, 3]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named(build, words):
    with pytest.raises(cs.Error) as caught:
        build()
    assert caught.value.code.name == "INVALID_ARGUMENT"
    assert words in str(caught.value)


def test_weights_in_a_named_order_make_the_same_layer():
    weight = np.arange(3 * 3 * 3 * 16).reshape(16, 3, 3, 3)
    for order, axes in {"hwio": (2, 3, 1, 0), "OHWI": (0, 2, 3, 1)}.items():
        layer = cs.Conv2d(weight.transpose(axes), weight_order=order)
        np.testing.assert_array_equal(layer.weight, weight)
    transposed = ops.ConvTranspose2d(weight.transpose(2, 3, 1, 0), weight_order="hwoi")
    np.testing.assert_array_equal(transposed.weight, weight)


@pytest.mark.parametrize("shape", [(1, 1, 1, 64), (3, 3, 3, 31), (3, 3, 16, 16), (4, 3, 3, 16)])
def test_an_unusual_kernel_needs_no_named_order(shape):
    assert cs.Conv2d(np.ones(shape)).kernel == shape[2:]
    assert cs.Conv2d(np.ones((3, 3, 3, 16)), np.ones(3)).kernel == (3, 16)


def test_a_layer_keeps_its_own_weights():
    weight = W.copy()
    layer = cs.Conv2d(weight)
    weight[:] = 0
    assert layer.weight.all() and not layer.weight.flags.writeable


def test_float_weights_are_dequantised_without_overflow_and_flipped():
    weight = np.int8([[[[-128, 127]]], [[[1, 2]]]])
    layer = cs.Conv2d(weight, flip=True, weight_scale=[2, 0.5], weight_zero_point=[127, -128])
    assert layer.float_weight().reshape(2, 2).tolist() == [[0, -510], [65, 64.5]]


def test_the_weights_digest_ignores_geometry_only():
    digest = cs.Conv2d(W).weights_digest
    assert cs.Conv2d(W.astype(np.float64), stride=2).weights_digest == digest
    others = cs.Conv2d(W.reshape(2, 4, 3, 3)), cs.Conv2d(W, np.ones(4)), cs.Conv2d(2 * W)
    assert len({digest, *(layer.weights_digest for layer in others)}) == 4


@pytest.mark.parametrize(
    ("fit", "source", "target"),
    [
        ("stretch", (0, 0, 1920, 1080), (0, 0, 640, 640)),
        ("letterbox", (0, 0, 1920, 1080), (0, 140, 640, 360)),
        ("cover", (420, 0, 1080, 1080), (0, 0, 640, 640)),
    ],
)
def test_a_frame_is_mapped_about_its_centre(fit, source, target):
    mapping = ops.Image("nv12", 640, fit=fit).mapping((1080, 1920))
    assert (mapping.source, mapping.target) == (source, target)
    assert mapping.to_frame(320, 320) == (960, 540)
