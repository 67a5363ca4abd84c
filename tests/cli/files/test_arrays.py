"""Array files as people save them give the same values, or a message that names the cause."""

import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.cli.samples import WEIGHT
from tests.support.onnx_models import normal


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


def test_bfloat16_safetensors(packed):
    data = (WEIGHT.view(np.uint32) >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": WEIGHT.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"weight": entry}).encode()
    Path("w.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    np.testing.assert_array_equal(packed("w.safetensors").weight, WEIGHT)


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


def test_an_array_that_cannot_be_read_matters_only_if_it_is_used(packed, offline):
    header = {
        "a.weight": {"dtype": "F32", "shape": [1, 1, 1, 1], "data_offsets": [0, 4]},
        "b.weight": {"dtype": "F8_E4M3", "shape": [1, 1, 1, 1], "data_offsets": [4, 5]},
    }
    text = json.dumps(header).encode()
    Path("w.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + struct.pack("<fx", 3))
    assert packed("w.safetensors --tensor a").weight.item() == 3
    assert "'b.weight' holds F8_E4M3" in offline.error("pack layer w.safetensors --tensor b")
