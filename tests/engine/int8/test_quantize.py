"""cs.quantize and `convserve quantize`."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import convserve as cs
from convserve import ops
from convserve.catalog.store import Store
from convserve.cli import app
from convserve.engine.quantise import sensitivity
from convserve.ir.problems import Convolve
from tests.support.onnx_models import FIXTURES, normal

SHAPE = 1, 3, 16, 16


def samples(count, shape=SHAPE, first=0):
    return (normal(*shape, seed=seed) for seed in range(first, first + count))


def network(gains=1.0):
    """`gains` scales the second layer's channels up, and the third scales them down again."""
    gains = np.broadcast_to(np.float32(gains), 8).reshape(-1, 1, 1, 1)
    layers = {
        "first": cs.Conv2d(normal(32, 3, 5, 5) / 8, normal(32), padding=2, activation="silu"),
        "second": cs.Conv2d(normal(8, 32, 3, 3) / 16 * gains, padding=1, activation="relu"),
        "third": cs.Conv2d(normal(8, 8, 1, 1) / 3 / gains.reshape(1, -1, 1, 1)),
        "last": cs.Conv2d(normal(10, 8, 16, 16) / 40),
        "scores": ops.Flatten(),
    }
    names = ["x", *layers]
    nodes = [cs.Node(name, op, names[at]) for at, (name, op) in enumerate(layers.items())]
    return cs.Pipeline(cs.Input("x", SHAPE), nodes, "scores", metadata={"author": "tests"})


def quantized(model, given, **options):
    reports = []
    return cs.quantize(model, given, report=reports.append, **options), reports[0]


def error_on_other_samples(model, small, shape=SHAPE):
    runs = [cs.prepare(it) for it in (model, small)]
    exact, got = (np.stack([run(x) for x in samples(4, shape, 100)]) for run in runs)
    return np.sqrt(np.square(got - exact).mean()) / exact.std()


def test_a_network_runs_in_int8_and_the_report_tells_its_error():
    small, report = quantized(model := network(), samples(10))
    (prepared := cs.prepare(small))(normal(*SHAPE))
    assert not any(isinstance(step.problem, Convolve) for step in prepared.plan.steps)
    assert {it.op.weight.dtype.name for it in small.nodes if it.op.tag == "conv"} == {"int8"}
    assert small.metadata == model.metadata
    error = error_on_other_samples(model, small)
    assert 0 < error < 0.05
    assert error / 2 < report.output_errors["scores"] < error * 2
    assert (report.calibrated_on, report.held_out, report.same_class) == (8, 2, (2, 2))
    assert [it.name for it in report.layers] == ["first/sums", "second", "third", "last"]
    assert "int8 is no faster" in str(replace(report, int8_seconds=report.float_seconds))
    assert "2.0 times as fast" in str(replace(report, int8_seconds=report.float_seconds / 2))


def test_a_layer_whose_input_no_grid_can_hold_stays_float():
    small, report = quantized(model := network(gains=[3000] + [1] * 7), samples(10))
    assert [it.name for it in report.layers if not it.int8] == ["third"]
    assert error_on_other_samples(model, small) < 0.05


def test_a_detectors_decoding_stays_float(monkeypatch):
    monkeypatch.setattr(sensitivity, "MOST_TRIALS", 0)
    model = cs.from_onnx(FIXTURES / "detector-torchscript-static.onnx")
    small, report = quantized(model, samples(5, model.inputs[0].shape))
    assert report.int8_share > 0.85
    nodes, waiting = {it.name: it for it in small.nodes}, list(small.outputs.values())
    while waiting:  # back from the outputs to the last layers
        node = nodes[waiting.pop()]
        assert node.op.tag != "quantize"
        if node.op.tag != "conv" or node.op.weight.dtype != np.int8:
            waiting += node.inputs


def test_a_lone_layer_in_nhwc_from_one_sample_prints_its_report(capsys):
    layer = cs.Conv2d(normal(4, 3, 3, 3))
    small = cs.quantize(layer, [normal(1, 30, 30, 3)], layout="nhwc")
    assert "too few to hold any out" in capsys.readouterr().err
    assert error_on_other_samples(layer, small) < 0.05


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (ops.ConvTranspose2d(normal(4, 3, 4, 4), normal(6), stride=2, groups=2), (1, 4, 20, 20)),
        (ops.Conv3d(normal(4, 2, 3, 3, 3), padding=1, activation="relu"), (1, 2, 6, 12, 12)),
    ],
)
def test_other_kinds_of_convolution(layer, shape):
    small, report = quantized(layer, samples(4, shape))
    assert report.int8_share == 1
    assert 0 < error_on_other_samples(layer, small, shape) < 0.05


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        try:
            quantized(cs.Conv2d(normal(2, 3, 1, 1)), samples(count, (1, 3, 64, 64)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) < peak(100) + 20 * 3 * 64 * 64 * 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "there are no samples"),
        ("photos/", "a list or a generator of inputs"),
        ([*samples(4), normal(3, 16, 16)], r"sample 4: the shape of input 'x' is \[3, 16, 16\]"),
        ([np.full(SHAPE, np.nan, np.float32)], "sample 0: it holds a NaN or an infinity"),
        ([np.full(SHAPE, 3e38, np.float32)], "sample 0: it makes a NaN or an infinity in"),
    ],
)
def test_samples_that_cannot_calibrate_are_refused(given, message):
    with pytest.raises(cs.Error, match=message):
        cs.quantize(network(), given)


def test_a_quantised_model_is_refused():
    small, _ = quantized(cs.Conv2d(normal(2, 3, 1, 1)), [np.zeros(SHAPE, np.float32)])
    with pytest.raises(cs.Error, match="already quantised"):
        cs.quantize(small, samples(1))


def test_the_command_reads_a_folder_and_writes_a_layer_to_register(tmp_path, monkeypatch):
    monkeypatch.setattr(sensitivity, "MOST_TRIALS", 0)
    (folder := tmp_path / "photos").mkdir()
    for at in range(5):
        pixels = np.random.default_rng(at).integers(0, 256, (40 + at, 50, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{at}.PNG")
    (folder / "labels.txt").write_text("cat")
    (folder / "._0.PNG").write_text("a file manager's notes")
    model, out = FIXTURES / "mobilenet_v2-torchscript-static.onnx", tmp_path / "small.safetensors"

    def command(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    written = json.loads(command("quantize", model, folder, "--imagenet", "-o", out, "--json"))
    assert (written["report"]["calibrated_on"], written["report"]["held_out"]) == (4, 1)
    command("pack", "small", out, "--data-dir", tmp_path / "store")
    stored = cs.prepare(Store(tmp_path / "store").read("small").pipeline)
    assert np.isfinite(stored(pixels)).all()
    assert any(name.startswith("int8") for name in stored.plan.algorithms)

    np.save(folder / "odd.npy", np.zeros((2, 2, 2, 2, 2), np.float32))
    with pytest.raises(cs.Error, match=r"odd\.npy', sample 5"):
        command("quantize", model, folder, "--imagenet", "-o", out)
