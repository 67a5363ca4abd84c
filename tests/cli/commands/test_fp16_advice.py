"""What `register` and `tune` say of fp16, by a real server on this machine's processor."""

import os
import re
import subprocess
import sys

from convserve.engine.cpu.device import CpuDevice
from tests.support.onnx_models import normal, parse
from tests.support.server import running_server


def test_fp16_is_suggested_and_measured_only_where_there_is_half_arithmetic(tmp_path):
    body = "a = Conv<pads=[1,1,1,1]>(x, w) b = Conv<pads=[1,1,1,1]>(a, w) y = Conv(b, w)"
    model = parse("float[n,32,h,w] x", body, w=normal(32, 32, 3, 3) / 17)
    (tmp_path / "dense.onnx").write_bytes(model.SerializeToString())
    with running_server(tmp_path, "--devices", "cpu") as server:

        def convserve(*words):
            command = [sys.executable, "-m", "convserve", *words, "--server", server.address]
            done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
            return done.stderr + done.stdout

        registered = convserve("register", "dense", "dense.onnx")
        tuned = convserve("tune", "dense", "--shape", "1,32,6,10")
    has_half = "fp16" in CpuDevice(threads=1).info.features
    assert has_half or os.environ.get("QEMU_CPU") != "cortex-a76"
    assert ("`convserve tune dense` measures" in registered) == has_half
    moved = re.findall(r"With --precision fp16: [\d.]+ ms, .* by up to ([\d.]+)% of", tuned)
    assert [0 < float(it) < 1 for it in moved] == [True] * has_half
