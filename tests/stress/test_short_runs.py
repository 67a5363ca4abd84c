"""Each stress script at a small size. Rates and memory are judged only at full size."""

import asyncio

from tests.stress import fuzz, kills, overload, soak
from tests.support.server import running_server

CPU = "--devices", "cpu"


def test_kills(tmp_path):
    assert kills.kill_repeatedly(tmp_path, kills=3, seed=1)["acknowledged"] >= 3


def test_soak():
    with soak.soaked_server("--max-plans", 32) as server:
        report = soak.soak(server, calls=3000, shapes=60, seed=1)
    assert report["evictions"] and report["streamed"] and report["on the faulty device"]


def test_overload(tmp_path):
    with running_server(tmp_path, *overload.FLAGS, "--queue-calls", 4) as server:
        report = asyncio.run(overload.overload(server, 0.3, rounds=1, factor=3, convolutions=8))
    assert report["completed"] > 0 and report["refused"] > 0


def test_fuzz(tmp_path):
    with running_server(tmp_path, *CPU, *fuzz.FLAGS) as server:
        outcomes = fuzz.fuzz(server, cases=800, seed=1)
    for reached in ("store", fuzz.OURS + "RegisterLayer", fuzz.OURS + "Run"):
        assert outcomes[reached, "OK"] > 0
    assert (
        outcomes["store", "DATA_LOSS"] > 0 and outcomes[fuzz.OURS + "Run", "INVALID_ARGUMENT"] > 0
    )
