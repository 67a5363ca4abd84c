"""The smallest whole deployment. The Arm checks run it under qemu."""

import platform

import numpy as np

import convserve as cs
from tests.support.server import running_server


def test_this_build_serves_a_call(tmp_path):
    x = np.arange(2 * 6 * 7, dtype=np.float32).reshape(1, 2, 6, 7)
    sums = np.lib.stride_tricks.sliding_window_view(x[0], (2, 3, 3)).sum(axis=(3, 4, 5))
    with running_server(tmp_path, "--devices", "cpu") as server, server.client() as client:
        client.register(
            "box", cs.Conv2d(np.ones((1, 2, 3, 3), np.float32)), precision="fp32-strict"
        )
        assert np.array_equal(client.run("box", x)[0], sums)
        (device,) = client.devices()
    assert server.process.returncode == 0
    assert (device.driver == "neon") == (platform.machine() in ("aarch64", "arm64"))
