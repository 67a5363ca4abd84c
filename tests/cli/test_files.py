"""Files as people really save them give the same result, or a message that names the cause."""

import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from safetensors.numpy import save_file

import convserve as cs
from convserve.catalog.store import Store
from convserve.cli.commands.run_classes import read_labels
from convserve.cli.files.pictures import read_frame, read_picture
from tests.support.onnx_models import FIXTURES, normal

WEIGHT = np.arange(-27, 27, dtype=np.float32).reshape(2, 3, 3, 3)
BIAS = np.float32([0.5, -2])
COLOURS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOURS[..., 0]


@pytest.fixture
def packed(offline):
    def layer(arguments):
        offline(f"pack layer {arguments} --replace --data-dir store")
        return Store(Path("store")).read("layer").pipeline.layer

    return layer


@pytest.mark.parametrize(
    "array",
    [WEIGHT.astype(kind) for kind in ("<f8", ">f4", ">f8", "<f2", "<i8")] + [WEIGHT.copy("F")],
    ids=["float64", "big-endian", "big-endian float64", "float16", "int64", "Fortran order"],
)
def test_any_npy_is_the_same_weights_and_the_same_input(packed, convserve, array):
    np.save("w.npy", array)
    np.testing.assert_array_equal(packed("w.npy").weight, WEIGHT)
    convserve("register dot w.npy")
    convserve("run dot w.npy -o y.npy")
    rows = WEIGHT.reshape(2, -1)
    np.testing.assert_allclose(np.load("y.npy")[..., 0, 0], rows @ rows.T, atol=0.05)


def test_the_bias_is_found_or_asked_for(packed, offline):
    np.savez("named.npz", weight=WEIGHT, bias=BIAS)
    np.savez_compressed("short.npz", w=WEIGHT, bias=BIAS)
    np.savez("unnamed.npz", WEIGHT, BIAS)
    np.save("w.npy", WEIGHT)
    np.save("b.npy", BIAS)
    for arguments in ("named.npz", "short.npz", "unnamed.npz --bias arr_1", "w.npy --bias b.npy"):
        np.testing.assert_array_equal(packed(arguments).bias, BIAS)
    assert "also holds ['arr_1']. Name the bias" in offline.error("pack layer unnamed.npz")
    assert packed("unnamed.npz --tensor arr_0").bias is None


def test_one_layer_is_picked_from_a_state_dict(packed, offline):
    arrays = {"a.weight": -WEIGHT, "b.0.weight": WEIGHT, "b.0.bias": BIAS, "steps": np.array(7)}
    save_file(arrays, "model.safetensors")
    for name in ("b.0", "b.0.weight"):
        layer = packed(f"model.safetensors --tensor {name}")
        assert (layer.weight.tolist(), layer.bias.tolist()) == (WEIGHT.tolist(), BIAS.tolist())
    assert "--tensor: the file has ['a.weight', 'b.0.weight']" in offline.error(
        "pack layer model.safetensors"
    )
    assert "would overwrite the weights" in offline.error("pack model model.safetensors --replace")


def test_bfloat16_safetensors(packed):
    data = (WEIGHT.view(np.uint32) >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": WEIGHT.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"weight": entry}).encode()
    Path("w.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    np.testing.assert_array_equal(packed("w.safetensors").weight, WEIGHT)


def test_int8_weights_take_their_scales_from_the_file_or_a_flag(packed):
    np.savez("w.npz", weight=WEIGHT.astype(np.int8), weight_scale=[2, 4], weight_zero_point=[1, 0])
    np.save("w.npy", WEIGHT.astype(np.int8))
    assert packed("w.npz").float_weight()[:, 0, 0, 0].tolist() == [-56, 0]
    assert packed("w.npy --weight-scale 0.5").float_weight()[0, 0, 0, 0] == -13.5


def test_every_layer_flag_arrives(packed):
    np.save("w.npy", WEIGHT)
    layer = packed(
        "w.npy --stride 2x3 --dilation 2 --padding [1,2,3,4] --padding-mode reflect --groups 2 "
        "--activation relu6 --flip"
    )
    settings = layer.stride, layer.dilation, layer.padding, layer.padding_mode, layer.groups
    assert settings == ((2, 3), (2, 2), (1, 2, 3, 4), "reflect", 2)
    assert (layer.activation, layer.flip) == ("relu6", True)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "plain.npy", "model.pt", "model.onnx"])
def test_nothing_is_unpickled(offline, name):
    np.save("w.npy", np.array([Trap()]))
    np.savez("w.npz", weight=np.array([Trap()]))
    if not Path(name).exists():
        Path(name).write_bytes(pickle.dumps(Trap()))
    assert name in offline.error("pack layer", name)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "w.safetensors"])
def test_a_damaged_file_is_named(offline, name):
    np.save("w.npy", WEIGHT)
    np.savez_compressed("w.npz", weight=normal(2, 3, 3, 3))
    save_file({"weight": WEIGHT}, "w.safetensors")
    content = Path(name).read_bytes()
    for end in (0, 5, 20, 100, len(content) - 1):
        Path(name).write_bytes(content[:end])
        assert f"cannot read '{name}': " in offline.error("pack layer", name)
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in offline.error("pack layer", name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("none.npy", "cannot read 'none.npy': No such file"),
        ("w.csv", "expected a .onnx, .npy, .npz or .safetensors file"),
        ("w.npy --stride 1.5", "--stride is '1.5'"),
        ("w.npy --padding full", "padding is 'full'"),
        ("w.npy --mean 3", "--mean needs --image"),
        ("w.npy --image rgb", "needs --size"),
        ("w.npy --image grey --size 8", "the layer takes 3"),
        ("w.npy --outputs y", "--outputs is for an ONNX model"),
        ("w.npy --tune-shape 1,4,8,8", "the layer takes 3"),
        (f"{FIXTURES}/unet-dynamo-static.onnx --stride 2", "--stride is for weights"),
    ],
)
def test_flags_that_do_not_fit_are_refused_before_anything_is_written(offline, arguments, words):
    np.save("w.npy", WEIGHT)
    assert words in offline.error(f"pack layer {arguments}")
    assert not Path("layer.safetensors").exists()


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_a_rotated_picture_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / f"p.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read_frame(tmp_path / f"p.{suffix}", "rgb"), COLOURS)


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("palette.png", Image.fromarray(COLOURS).quantize(), COLOURS),
        ("palette.gif", Image.fromarray(COLOURS).quantize(), COLOURS),
        ("opaque.png", Image.fromarray(COLOURS).convert("RGBA"), COLOURS),
        ("cmyk.tiff", Image.fromarray(COLOURS).convert("CMYK"), COLOURS),
        ("grey.png", Image.fromarray(GREY), GREY),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("16-bit.png", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16-bit.pgm", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16-bit.tiff", Image.fromarray((GREY * np.uint16(257)).astype(">u2")), GREY),
        ("1-bit.png", Image.fromarray(GREY > 99), 255 * (GREY > 99)),
        ("clear.png", Image.new("RGBA", (8, 6), (9, 9, 9, 0)), np.full((6, 8, 3), 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_picture_gives_the_same_pixels(tmp_path, name, picture, expected):
    picture.save(tmp_path / name)
    expected = np.atleast_3d(expected)
    np.testing.assert_array_equal(read_picture(tmp_path / name), expected)
    np.testing.assert_array_equal(read_frame(tmp_path / name, "rgb"), expected + 0 * COLOURS)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(tmp_path / "p.jpg", quality=98)
    np.testing.assert_allclose(read_picture(tmp_path / "p.jpg")[0, 0], (200, 40, 90), atol=2)


def test_what_is_not_a_whole_picture_is_named(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "p.png")
    for content in (b"", b"<html>", (tmp_path / "p.png").read_bytes()[:90]):
        (tmp_path / "p.png").write_bytes(content)
        with pytest.raises(cs.Error, match=r"cannot read .*p\.png"):
            read_picture(tmp_path / "p.png")


@pytest.mark.parametrize(
    "text", ["cat\ncafé, bar", "\ufeffcat\r\ncafé, bar\r\n", "cat \r café, bar\r\r\n\n"]
)
def test_labels_from_any_editor(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == ["cat", "café, bar"]


def test_labels_in_another_encoding_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\n", "utf-16")
    with pytest.raises(cs.Error, match="UTF-8"):
        read_labels(tmp_path / "labels.txt")
