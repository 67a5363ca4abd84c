import asyncio
import time

from convserve.model.options import CallShape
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


@on_loop
async def test_busy_shapes_are_tuned_only_if_the_operator_grants_time(tmp_path):
    async with rig(tmp_path / "a") as plain, rig(tmp_path / "b", tune_share=0.5) as granted:
        await work_hard(plain)
        await work_hard(granted)
        await until(lambda: tuned(granted))
        assert timed(granted) > 0 and timed(plain) == 0


@on_loop
async def test_the_background_rests_after_its_share_and_makes_way_for_a_request(tmp_path):
    async with rig(tmp_path, tune_share=1e-9) as box:
        await work_hard(box)
        await until(lambda: box.core.tuning.seconds["cpu"] > 0)
        await asyncio.sleep(0.2)
        assert not tuned(box)
        await box.core.tuning.tune(box.core.shapes.entries()[0], box.supervisor("cpu"), "fast")
        assert tuned(box) == ["cpu"]
