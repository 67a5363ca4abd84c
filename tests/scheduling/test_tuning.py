import asyncio
import threading
import time

import pytest

from convserve.errors import Cancelled, ResourceExhausted
from convserve.model.options import CallShape
from convserve.scheduling.tuning import pacing, service
from convserve.scheduling.tuning.target import Target
from convserve.server.settings import Settings
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until

X = small_input()


def tuned(box):
    placements = (it for shaped in box.core.shapes.entries() for it in shaped.placements.values())
    return [it.device.info.name for it in placements if it.tuned]


def timed(box):
    return box.supervisor("cpu").candidates_tried["timed"]


@on_loop
async def test_a_layers_own_shapes_are_tuned_once_while_calls_go_on(tmp_path):
    async with rig(tmp_path) as box:
        tuner = Hold()
        box.cpu.on_run = lambda inputs: inputs[0] is X or tuner()
        await box.register("edges", small_layer(), tune_shapes=[CallShape(X.shape)])
        await until(lambda: tuner.held)
        assert_result((await box.run("edges", X)).outputs["output"], small_layer(), X)
        tuner.release()
        await until(lambda: tuned(box))
        assert timed(box) > 0 and box.core.tuning.seconds["cpu"] > 0
        assert_result((await box.run("edges", X)).outputs["output"], small_layer(), X)
    async with rig(tmp_path) as restarted:
        await restarted.core.catalog.rescan()
        await until(lambda: tuned(restarted))
        assert timed(restarted) == 0


@on_loop
async def test_deleting_a_layer_ends_its_tuning_and_frees_its_memory(tmp_path):
    async with rig(tmp_path) as box:
        box.cpu.on_run = tuner = Hold()
        shapes = [CallShape([1, 2, size, size]) for size in (5, 6)]
        await box.register("edges", small_layer(), tune_shapes=shapes)
        await until(lambda: tuner.held)
        await box.core.catalog.delete("edges")
        tuner.release()
        await until(lambda: box.core.host.used == 0)
        assert not box.core.shapes.entries()
        assert all(6 not in shape for shape in box.cpu.plans_run)


async def work_hard(box):
    box.cpu.on_run = lambda inputs: inputs[0] is X and time.sleep(0.03)
    await box.register("edges", small_layer())
    for _ in range(3):
        await box.run("edges", X)


@pytest.fixture
def brisk(monkeypatch):
    monkeypatch.setattr(service, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(pacing, "_IDLE_SECONDS", 0.1)


@on_loop
async def test_an_idle_server_tunes_its_busy_shapes_unless_the_share_is_zero(tmp_path, brisk):
    default = rig(tmp_path / "a", tune_share=Settings.tune_share)
    async with default as default, rig(tmp_path / "b", tune_share=0.0) as never:
        await work_hard(never)
        await work_hard(default)
        await until(lambda: tuned(default))
        assert timed(default) > 0 and timed(never) == 0


@on_loop
async def test_while_calls_come_it_keeps_to_its_share_and_makes_way_for_a_request(tmp_path, brisk):
    async with rig(tmp_path, tune_share=1e-9) as box:
        await work_hard(box)
        while not box.core.tuning.seconds["cpu"]:
            await box.run("edges", X)
        for _ in range(8):
            await box.run("edges", X)
        assert timed(box) == 0
        await box.core.tuning.tune(box.core.shapes.entries()[0], box.supervisor("cpu"), "fast")
        assert tuned(box) == ["cpu"]


@on_loop
async def test_a_background_search_gives_its_memory_up_to_others(tmp_path, brisk, monkeypatch):
    monkeypatch.setattr(pacing, "_IDLE_SECONDS", 600)
    async with rig(tmp_path, tune_share=1e-6) as box:
        await work_hard(box)
        host = box.core.host
        await until(lambda: box.core.shapes.entries()[0].leases)
        with pytest.raises(ResourceExhausted):
            host.reserve(host.room())
        await until(lambda: not box.core.tuning._turn.locked())
        assert not tuned(box)
        host.reserve(host.room())


def test_a_step_waits_for_the_call_in_flight_and_a_stop_ends_any_rest():
    answers, stop = iter([True, True, False]), threading.Event()
    pacing.Pacer(0.5, lambda: 0, lambda: next(answers), stop).rest(0.0)
    assert next(answers, None) is None
    stop.set()
    with pytest.raises(Cancelled):
        pacing.Pacer(1e-9, lambda: 0, lambda: True, stop).rest(1.0)


@pytest.mark.parametrize("really", [True, False], ids=["slower", "a passing load"])
@on_loop
async def test_a_result_is_dropped_if_live_calls_show_it_slower(tmp_path, brisk, really):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        await box.run("edges", X)
        (shaped,), cpu = box.core.shapes.entries(), box.supervisor("cpu")
        result = await box.core.tuning.tune(shaped, cpu, "fast")
        result.rival_seconds, observe, seen = 1e-4, result.observe, set()
        if really:
            result.observe = lambda took, it, share: observe(took, it._replace(compute=1), share)
        box.cpu.quick = False
        while len(seen) < 2 or box.core.tuning._turn.locked():
            await box.run("edges", X)
            await asyncio.sleep(0.001)
            seen.add(shaped.placements[cpu])
        assert (shaped.placements[cpu] is not result) == really


@on_loop
async def test_a_batch_size_is_tuned_in_its_own_place(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        await box.run("edges", X)
        (shaped,), cpu = box.core.shapes.entries(), box.supervisor("cpu")
        lone, pair = shaped.placements[cpu], Target(shaped, cpu, 2)
        lone.batches = (await cpu.untuned(await pair.graph(), 2),)
        await box.core.tuning._search(pair, "fast", lambda *_: None, 1.0)
        assert pair.in_service.tuned and pair.in_service.plan.inputs[0].shape[0] == 2 * len(X)
        assert shaped.placements[cpu] is lone and not lone.tuned
