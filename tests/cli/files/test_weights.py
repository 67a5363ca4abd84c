"""Finding a layer among the arrays of a file."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.cli.samples import BIAS, WEIGHT
from tests.support.onnx_models import normal


def test_the_bias_is_found_or_asked_for(packed, offline):
    np.savez("named.npz", weight=WEIGHT, bias=BIAS)
    np.savez_compressed("short.npz", w=WEIGHT, bias=BIAS)
    np.savez("unnamed.npz", WEIGHT, BIAS)
    np.save("w.npy", WEIGHT)
    np.save("b.npy", BIAS)
    for arguments in ("named.npz", "short.npz", "unnamed.npz --bias arr_1", "w.npy --bias b.npy"):
        np.testing.assert_array_equal(packed(arguments).bias, BIAS)
    for tensor in ("", "--tensor arr_0"):
        assert "Pass --bias 'arr_1' to use it" in offline.error(f"pack layer unnamed.npz {tensor}")
    assert packed("unnamed.npz --bias none").bias is packed("named.npz --bias none").bias is None


@pytest.mark.parametrize(
    ("weight", "bias", "layer"),
    [
        ("conv1.kernel", "conv1.bias", "conv1"),
        ("conv1/W", "conv1/b", "conv1"),
        ("net/conv1/kernel:0", "net/conv1/bias:0", "net/conv1"),
        ("conv1/weights", "conv1/biases", "conv1"),
        ("conv1_w", "conv1_b", "conv1"),
        ("W_conv1", "b_conv1", None),
        ("w1", "b1", None),
        ("weight1", "bias1", None),
        ("conv1", "conv1_bias", None),
    ],
)
def test_the_bias_is_the_one_named_like_the_weights(packed, weight, bias, layer):
    others = {weight.replace("1", "2"): -WEIGHT, bias.replace("1", "2"): -BIAS}
    np.savez("both.npz", **{weight: WEIGHT, bias: BIAS.reshape(1, 2, 1, 1)}, **others)
    np.savez("bare.npz", **{weight: WEIGHT}, **others)
    for tensor in {weight, layer or weight}:
        found = packed(f"both.npz --tensor {tensor}")
        assert (found.weight.tolist(), found.bias.tolist()) == (WEIGHT.tolist(), BIAS.tolist())
        assert packed(f"bare.npz --tensor {tensor}").bias is None


@pytest.mark.parametrize(
    ("arrays", "flags", "doubtful"),
    [
        ({"w1": WEIGHT, "w2": WEIGHT, "bias": BIAS}, "--tensor w1", "bias"),
        ({"a": WEIGHT, "c": WEIGHT, "bias": BIAS}, "--tensor a", "bias"),
        ({"conv.weight": WEIGHT, "conv.offset": BIAS}, "--tensor conv", "conv.offset"),
        ({"conv.weight": WEIGHT, "norm.bias": BIAS}, "", "norm.bias"),
    ],
)
def test_an_array_that_could_be_the_bias_is_neither_taken_nor_dropped(
    packed, offline, arrays, flags, doubtful
):
    np.savez("w.npz", **arrays)
    assert f"holds '{doubtful}', which could be" in offline.error(f"pack layer w.npz {flags}")
    np.testing.assert_array_equal(packed(f"w.npz {flags} --bias {doubtful}").bias, BIAS)


def test_a_plain_kernel_is_taken_from_any_company(packed):
    box = np.arange(6).reshape(2, 3)
    np.savez("biased.npz", weight=box, bias=2.0)
    np.savez("bank.npz", across=box, down=box.T)
    np.savez("noted.npz", kernel=box, sigma=1.5, notes=np.array({"by": "me"}))
    np.savez("scaled.npz", kernel=box, kernel_scale=0.5)
    np.save("box.npy", box)
    np.save("mask.npy", box > 2)
    for arguments, expected in {
        "biased.npz": box,
        "bank.npz --tensor down": box.T,
        "noted.npz": box,
        "scaled.npz": box / 2,
        "box.npy --weight-scale 0.25": box / 4,
        "mask.npy": box > 2,
    }.items():
        layer = packed(f"{arguments} --groups 3")
        assert layer.float_weight().tolist() == [[expected.tolist()]] * 3, arguments
    assert packed("biased.npz --groups 3").bias.tolist() == [2, 2, 2]


def test_an_array_with_two_readings_is_refused_with_both(offline):
    np.save("taps.npy", np.ones(5))
    np.save("int8.npy", np.ones((3, 3), np.int8))
    np.savez("net.npz", **{"conv.weight": WEIGHT, "fc.weight": np.ones((10, 2))})
    np.savez("scaled.npz", weight=WEIGHT, scale=0.5)
    np.savez("pair.npz", a=np.ones((2, 2)), b=np.ones((2, 2)))
    assert "also holds ['scale']" in offline.error("pack layer scaled.npz")
    assert "--tensor: the file has ['a', 'b']" in offline.error("pack layer pair.npz")
    assert "[1, 5] or [5, 1]" in offline.error("pack layer taps.npy --padding same")
    assert "--weight-scale, which is 1" in offline.error("pack layer int8.npy")
    assert "fully connected layer or one kernel" in offline.error("pack layer net.npz --tensor fc")


@pytest.mark.parametrize(
    "shape", [(3, 3, 3, 16), (3, 3, 1, 4), (7, 7, 3, 64), (3, 3, 32, 32), (1, 1, 64, 21)], ids=str
)
def test_weights_that_could_be_from_keras_need_their_order_named(packed, offline, shape):
    weight = normal(*shape)
    np.save("w.npy", weight)
    np.savez("keras.npz", kernel=weight, bias=np.ones(shape[3]))
    np.savez("torch.npz", weight=weight, bias=np.ones(shape[0]))
    for file in ("w.npy", "keras.npz"):
        message = offline.error("pack layer", file)
        assert "--weight-order oihw" in message and "--weight-order hwio" in message
        layer = packed(f"{file} --weight-order hwio")
        np.testing.assert_array_equal(layer.weight, weight.transpose(3, 2, 0, 1))
    for arguments in ("w.npy --weight-order oihw", "torch.npz"):
        np.testing.assert_array_equal(packed(arguments).weight, weight)


def test_one_layer_is_picked_from_a_state_dict(packed, offline):
    arrays = {"a.weight": -WEIGHT, "b.0.weight": WEIGHT, "b.0.bias": BIAS, "steps": np.array(7)}
    save_file(arrays, "model.safetensors")
    for name in ("b.0", "b.0.weight"):
        layer = packed(f"model.safetensors --tensor {name}")
        assert (layer.weight.tolist(), layer.bias.tolist()) == (WEIGHT.tolist(), BIAS.tolist())
    assert "--tensor: the file has ['a.weight', 'b.0.weight']" in offline.error(
        "pack layer model.safetensors"
    )
    assert "other than the input" in offline.error("pack model model.safetensors --replace")


def test_int8_weights_take_their_scales_from_the_file_or_a_flag(packed):
    np.savez("w.npz", weight=WEIGHT.astype(np.int8), weight_scale=[2, 4], weight_zero_point=[1, 0])
    np.save("w.npy", WEIGHT.astype(np.int8))
    assert packed("w.npz").float_weight()[:, 0, 0, 0].tolist() == [-56, 0]
    assert packed("w.npy --weight-scale 0.5").float_weight()[0, 0, 0, 0] == -13.5
    np.savez("u.npz", w=(WEIGHT + 27).astype(np.uint8), w_scale=[2, 4], w_zero_point=np.uint8(27))
    assert packed("u.npz").float_weight()[:, 0, 0, 0].tolist() == [-54, 0]
