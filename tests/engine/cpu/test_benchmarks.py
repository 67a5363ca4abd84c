"""The layer benchmark runs, and compares like with like."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

import convserve as cs
from benchmarks.filter_jobs import FAMILIES, jobs
from benchmarks.shapes import HELD_OUT, STANDARD, load_shapes
from tests.support.onnx_models import normal, parse


def test_no_held_out_layer_is_a_standard_one():
    standard, held_out = (
        {repr(replace(shape, id="", activation="")) for shape in load_shapes(path)}
        for path in (STANDARD, HELD_OUT)
    )
    assert (len(standard), len(held_out), len(standard | held_out)) == (24, 20, 44)


def test_every_engine_computes_the_same_layer(tmp_path):
    options = ["--peers", "onnxruntime", "--threads", "1", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks.cpu_layers", "convnext-dw7x7", *options]
    report = tmp_path / "report.json"
    subprocess.run([*command, "--json", report], cwd=Path(__file__).parents[3], check=True)
    (row,) = json.loads(report.read_text())["runs"][0]["layers"]
    assert set(row["errors"]) == {"convserve", "untuned", "onnxruntime"}
    assert all(0 < error < 2e-4 for error in row["errors"].values())
    assert row["speed_up"] == row["seconds"]["onnxruntime"] / row["seconds"]["convserve"]


def test_the_board_benchmark_times_a_file_beside_a_peer(tmp_path):
    model, report = tmp_path / "small.onnx", tmp_path / "report.json"
    onnx.save(parse("float[1,8,9,9] x", "y = Conv(x, w)", w=normal(8, 8, 3, 3)), model)
    options = ["--peers", "onnxruntime", "--rounds", "1", "--precisions", "fp16", "--json", report]
    command = [sys.executable, "-m", "benchmarks.arm_networks", model, *options]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True)
    (row,) = json.loads(report.read_text())["rows"]
    assert row["precision"] == "fp16" and row["speed_up"] == row["onnxruntime"] / row["untuned"]


def test_each_filter_job_computes_what_its_peers_do():
    random = np.random.default_rng(0)
    for family in FAMILIES:
        x = random.random(300 if family == "fir" else (20, 30, 3), np.float32)
        (job,) = jobs(family, "float32", (7,))
        ours = cs.prepare(job.filter)(x)
        for name, peer in job.peers.items():
            theirs = peer(x, np.empty_like(x)).reshape(x.shape)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, err_msg=name)
