import time
from contextlib import suppress
from dataclasses import asdict

import pytest

import convserve as cs
from convserve.server.observe.logs import Throttle
from tests.support.filters import small_input, small_layer
from tests.support.puppets import on_loop, rig
from tests.support.server import running_server

X = small_input()


@on_loop
async def test_planning_has_a_phase_and_the_phases_cover_the_call(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        box.cpu.on_compile = lambda: time.sleep(0.05)
        box.cpu.on_run = lambda _: time.sleep(0.02)  # which the device does not count as computing
        phases = (await box.run("edges", X)).phases
        assert phases.plan >= 0.05 and phases.cores >= 0.019 and phases.total >= 0.07


def test_slow_and_failed_calls_are_logged_at_a_bounded_rate(tmp_path):
    flags = "--devices", "cpu", "--slow-call-seconds", 0
    with running_server(tmp_path, *flags) as server, server.client() as client:
        for name in ("noisy", "quiet"):
            client.register(name, small_layer())
        phases = asdict(client.run_detailed("quiet", X).phases)
        for name in ["noisy"] * 50 + ["quiet"]:
            with suppress(cs.Error):
                client.run(name, small_input(channels=3))
        (slow,), failed = server.events("call_slow"), server.events("call_failed")
    assert (slow["layer"], slow["shapes"]) == ("quiet", [list(X.shape)])
    assert slow["phases"] == pytest.approx(phases, abs=1e-6)
    assert phases.pop("total") == pytest.approx(sum(phases.values()))
    assert len(failed) <= 2 * Throttle.MOST_EACH + 1
    assert len(failed) + sum(it["skipped"] for it in failed) == 51
    last = failed[-1]
    assert (last["layer"], last["status"], last["shapes"][0][1]) == ("quiet", "INVALID_ARGUMENT", 3)
    assert "channels" in last["cause"] and last["phases"]["total"] > 0
