import asyncio
import gc
import weakref
from contextlib import suppress
from errno import EACCES, EIO, EMFILE, ESTALE
from unittest import mock

import numpy as np
import pytest

import convserve as cs
from convserve.errors import DataLoss, FailedPrecondition, NotFound, ResourceExhausted
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until

X = small_input()


@pytest.fixture
def no_collector():
    """Memory must come back at once, not at some later collection of cycles."""
    gc.disable()
    yield
    gc.enable()


@on_loop
async def test_eight_workers_share_one_resource_until_the_last_call_ends(tmp_path, no_collector):
    async with rig(tmp_path, workers=9, batching=False) as box:
        layer, executor = small_layer(), box.supervisor("cpu").executor
        await box.register("edges", layer)
        box.cpu.on_run = first = Hold()
        calls = [box.start("edges", X) for _ in range(7)]
        await until(lambda: len(first.held) == 7)
        box.cpu.on_run = last = Hold()
        straggler = box.start("edges", X)
        await until(lambda: last.held)

        (shaped,) = box.core.shapes.entries()
        executions = list(shaped.placements[box.supervisor("cpu")].executions.values())
        held = {step.resource for it in executions for step in it.plan.steps if step.resource}
        assert len({*first.held, *last.held}) == len(executions) == executor.executions == 8
        assert len(held) == executor.device.resources.times_packed == 1
        resource = weakref.ref(held.pop())
        del shaped, executions

        await box.core.catalog.delete("edges")
        first.release()
        await asyncio.gather(*calls)
        with pytest.raises(NotFound):
            await box.run("edges", X)
        assert resource() is not None
        last.release()
        assert_result((await straggler).outputs["output"], layer, X)
        await until(lambda: resource() is None and executor.executions == 0)
        await until(lambda: not executor.trim() and box.core.host.used == 0)


@on_loop
async def test_a_call_finishes_on_the_version_that_it_started_with(tmp_path):
    async with rig(tmp_path) as box:
        old = await box.register("edges", small_layer(0))
        box.cpu.on_run = hold = Hold()
        early = box.start("edges", X)
        await until(lambda: hold.held)
        new = await box.register("edges", small_layer(1), replace=True)
        late = box.start("edges", X, version=new.digest)
        with pytest.raises(FailedPrecondition, match=new.digest):
            await box.run("edges", X, version=old.digest)
        hold.release()
        for call, seed, version in ((early, 0, old), (late, 1, new)):
            assert (await call).version == version.digest
            assert_result(call.result().outputs["output"], small_layer(seed), X)
        assert list(box.core.metrics.layers) == [new]


@on_loop
async def test_equal_layers_share_a_resource(tmp_path):
    async with rig(tmp_path) as box:
        for name in ("one", "two"):
            await box.register(name, small_layer())
            await box.run(name, X)
        assert box.supervisor("cpu").executor.device.resources.times_packed == 1


@on_loop
async def test_the_catalog_follows_its_folder(tmp_path):
    async with rig(tmp_path) as box:
        catalog, store = box.core.catalog, box.core.store
        store.write("edges", as_pipeline(small_layer(0)), LayerOptions())
        assert_result((await box.run("edges", X)).outputs["output"], small_layer(0), X)
        second = store.write("edges", as_pipeline(small_layer(1)), LayerOptions(), True)
        assert (await catalog.find("edges", second.digest)).digest == second.digest

        whole = second.path.read_bytes()
        second.path.write_bytes(whole[:-9])
        (store.folder / "edges (copy).safetensors").write_bytes(whole)
        store.path("torn").write_bytes(whole[:-9])
        await catalog.rescan()
        assert set(catalog.damaged) == {"edges", "edges (copy)", "torn"}
        assert (await box.run("edges", X)).version == second.digest
        with pytest.raises(DataLoss, match=r"torn\.safetensors"):
            await box.run("torn", X)

        store.path("torn").write_bytes(whole)
        for file in store.folder.glob("edges*"):
            file.unlink()
        await catalog.rescan()
        assert ([it.name for it in catalog.versions()], catalog.damaged) == (["torn"], {})


@on_loop
async def test_the_count_of_layers_is_bounded_even_in_a_race(tmp_path):
    async with rig(tmp_path, max_layers=2) as box:
        attempts = (box.register(f"layer{i}", small_layer(i)) for i in range(5))
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        assert sum(isinstance(it, ResourceExhausted) for it in outcomes) == 3
        kept = box.core.catalog.versions()[0].name
        await box.register(kept, small_layer(9), replace=True)

        box.core.store.write("copied", as_pipeline(small_layer()), LayerOptions())
        with pytest.raises(ResourceExhausted, match="--max-layers"):
            await box.run("copied", X)
        await box.core.catalog.delete(kept)
        assert_result((await box.run("copied", X)).outputs["output"], small_layer(), X)


@pytest.mark.parametrize("step", ["os.listdir", "pathlib.Path.stat", "pathlib.Path.open"])
@pytest.mark.parametrize(
    "fault", [MemoryError(), *(OSError(it, "a fault") for it in (EMFILE, EIO, ESTALE, EACCES))]
)
@on_loop
async def test_a_file_that_met_a_passing_fault_is_read_again(tmp_path, step, fault):
    async with rig(tmp_path) as box:
        catalog, store = box.core.catalog, box.core.store
        old = await box.register("edges", small_layer(0))
        new = store.write("edges", as_pipeline(small_layer(1)), LayerOptions(), True)
        store.write("other", new.pipeline, LayerOptions())
        with mock.patch(step, side_effect=fault), suppress(cs.Error, MemoryError):
            await catalog.rescan()
        assert catalog.versions() == [old]
        await catalog.rescan()
        assert [it.digest for it in catalog.versions()] == [new.digest] * 2
        assert not catalog.damaged


@on_loop
async def test_a_replacement_that_met_a_full_budget_is_loaded_once_there_is_room(tmp_path):
    async with rig(tmp_path) as box:
        catalog, host = box.core.catalog, box.core.host
        old = await box.register("edges", small_layer(0))
        new = box.core.store.write("edges", as_pipeline(small_layer(1)), LayerOptions(), True)
        with host.holding(host.total - host.used):
            await catalog.rescan()
        assert catalog.versions() == [old] and catalog.damaged["edges"].retryable
        await catalog.rescan()
        assert (await box.run("edges", X)).version == new.digest


@on_loop
async def test_a_file_whose_content_is_bad_is_read_once(tmp_path):
    async with rig(tmp_path, max_model_bytes=100) as box:
        store = box.core.store
        store.write("large", as_pipeline(small_layer()), LayerOptions())
        store.path("torn").write_bytes(b"junk")
        with mock.patch.object(store, "read", wraps=store.read) as read:
            for _ in range(3):
                await box.core.catalog.rescan()
        assert read.call_count == len(box.core.catalog.damaged) == 2


@on_loop
async def test_a_copied_file_is_held_to_the_limits(tmp_path):
    async with rig(tmp_path, max_model_bytes=100) as box:
        box.core.store.write("copied", as_pipeline(small_layer()), LayerOptions())
        with pytest.raises(FailedPrecondition, match=r"copied\.safetensors.*--max-model-bytes"):
            await box.run("copied", X)


@on_loop
async def test_cold_plans_make_room_and_are_rebuilt(tmp_path, no_collector):
    weights = [np.full((256, 256, 1, 1), i, np.float32) for i in range(1, 7)]
    budget = 9 * weights[0].nbytes
    async with rig(tmp_path, memory_budget=budget) as box:
        for i, weight in enumerate(weights):
            await box.register(f"layer{i}", cs.Conv2d(weight))
        for i in [*range(6), *range(6)]:
            result = await box.run(f"layer{i}", np.ones((1, 256, 3, 4), np.float32))
            assert (result.outputs["output"] == 256 * (i + 1)).all()
            assert box.core.host.used <= budget
        assert box.core.shapes.evictions > 6
        with pytest.raises(ResourceExhausted, match="host memory") as caught:
            await box.register("large", cs.Conv2d(np.ones((512, 256, 1, 1))))
        assert not caught.value.retryable and not box.core.store.path("large").exists()


@on_loop
async def test_the_count_of_plans_is_bounded(tmp_path, no_collector):
    async with rig(tmp_path, max_plans=3) as box:
        await box.register("edges", small_layer())
        for size in range(1, 10):
            await box.run("edges", small_input(size=size))
        assert len(box.core.shapes.entries()) == 3
        await until(lambda: box.supervisor("cpu").executor.executions == 3)


@on_loop
async def test_a_leaner_algorithm_runs_when_the_fastest_no_longer_fits(tmp_path, no_collector):
    weight, x = np.ones((256, 256, 3, 3), np.float32), np.ones((1, 256, 28, 28), np.float32)
    async with rig(tmp_path, memory_budget=9 * weight.nbytes) as box:
        await box.register("conv", cs.Conv2d(weight, padding=1))
        fastest = await box.run("conv", x)
        for number in range(5):
            await box.register(f"other{number}", cs.Conv2d(weight))
        await box.run("conv", x)
        lean = await box.run("conv", x)
        assert "winograd" in fastest.algorithms[0] and lean.algorithms != fastest.algorithms
        np.testing.assert_allclose(lean.outputs["output"], fastest.outputs["output"], rtol=1e-3)


@on_loop
async def test_a_call_that_can_never_fit_is_refused_for_good(tmp_path):
    nodes = [cs.Node(f"n{i + 1}", small_layer(channels=16), f"n{i}") for i in range(3)]
    x = small_input(channels=16, size=128)
    async with rig(tmp_path, memory_budget=3 * x.nbytes) as box:
        await box.register("chain", cs.Pipeline("n0", nodes, "n3"))
        with pytest.raises(ResourceExhausted, match="packed weights and scratch") as caught:
            await box.run("chain", x)
        assert not caught.value.retryable


@on_loop
async def test_plans_are_bounded_by_their_bytes_and_not_their_number(tmp_path, no_collector):
    async with rig(tmp_path, memory_budget=2 << 20) as box:
        await box.register("edges", small_layer())
        for size in range(1, 30):
            await box.run("edges", small_input(size=size))
        kept = box.core.shapes.entries()
        assert 5 < len(kept) < 20 and box.core.host.used > sum(it.size for it in kept)
