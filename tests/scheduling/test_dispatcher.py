import asyncio
import time
from functools import partial
from unittest import mock

import pytest

from convserve.engine.devices import default_cache_dir
from convserve.errors import DeviceFault, FailedPrecondition, InvalidArgument
from convserve.scheduling.devices.listing import open_listed
from convserve.server.observe.liveness import Liveness
from tests.support.devices import open_test_device
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until

X, GPU = small_input(), "opencl:0"


def fault(*_):
    raise DeviceFault("CL_OUT_OF_RESOURCES")


def dawdle(*_):
    time.sleep(0.05)


async def devices_used(box, name, count):
    return [(await box.run(name, X)).device for _ in range(count)]


async def until_on_gpu(box, name):
    while await devices_used(box, name, 1) != [GPU]:
        await asyncio.sleep(0.01)


@on_loop
async def test_policies_and_a_calls_own_device(tmp_path):
    async with rig(tmp_path) as box:
        box.add_gpu()
        for policy in ("cpu", "opencl", "opencl:1", "prefer-gpu"):
            await box.register(policy.replace(":", ""), small_layer(), policy=policy)
        assert await devices_used(box, "cpu", 5) == ["cpu"] * 5
        assert await devices_used(box, "opencl", 5) == [GPU] * 5
        assert (await box.run("cpu", X, device=GPU)).device == GPU
        await until_on_gpu(box, "prefer-gpu")
        assert await devices_used(box, "prefer-gpu", 5) == [GPU] * 5
        with pytest.raises(FailedPrecondition, match="this server has cpu, opencl:0"):
            await box.run("opencl1", X)
        with pytest.raises(InvalidArgument, match="device is 'cuda'"):
            await box.run("cpu", X, device="cuda")


@on_loop
async def test_a_runtime_that_is_really_a_cpu_is_opened_only_on_request(tmp_path):
    async with rig(tmp_path) as box:
        runtime = box.add_gpu(in_rotation=False, is_gpu=False)
        await box.register("edges", small_layer(), policy="prefer-gpu")
        assert await devices_used(box, "edges", 5) == ["cpu"] * 5 and not runtime.openings
        assert (await box.run("edges", X, device="opencl")).device == GPU
        assert await devices_used(box, "edges", 5) == ["cpu"] * 5


@pytest.mark.parametrize("slow", ["cpu", GPU])
@on_loop
async def test_fastest_learns_from_observed_times(tmp_path, slow):
    async with rig(tmp_path) as box:
        gpu = box.add_gpu()
        (box.cpu if slow == "cpu" else gpu).on_run = dawdle
        await box.register("edges", small_layer())
        await until_on_gpu(box, "edges")
        await devices_used(box, "edges", 6)
        assert (await devices_used(box, "edges", 40)).count(slow) < 10


@on_loop
async def test_fastest_counts_the_queue(tmp_path):
    async with rig(tmp_path, workers=3, batching=False) as box:
        gpu = box.add_gpu()
        await box.register("edges", small_layer())
        for device in ["cpu", GPU] * 3:
            await box.run("edges", X, device=device)
        for supervisor, placement in box.core.shapes.entries()[0].placements.items():
            placement.seconds = 3.5 if supervisor.name == "cpu" else 1.0
        box.cpu.on_run = gpu.on_run = hold = Hold()
        calls = [box.start("edges", X) for _ in range(4)]
        await until(lambda: len(hold.held) == 3)
        hold.release()
        assert [it.device for it in await asyncio.gather(*calls)] == [GPU, GPU, GPU, "cpu"]


@on_loop
async def test_a_first_call_does_not_wait_for_the_compiler(tmp_path):
    async with rig(tmp_path) as box:
        box.add_gpu().on_compile = compiler = Hold()
        await box.register("edges", small_layer(), policy="prefer-gpu")
        await box.run("edges", X)
        await until(lambda: compiler.held)
        for size in range(1, 9):
            assert (await box.run("edges", small_input(size=size))).device == "cpu"
        assert box.core.dispatcher.decisions["cpu", "warming"] == 9
        compiler.release()
        await until_on_gpu(box, "edges")


@on_loop
async def test_a_fault_moves_calls_to_the_cpu_until_a_probe_passes(tmp_path, caplog):
    async with rig(tmp_path) as box:
        gpu, supervisor = box.add_gpu(), box.supervisor(GPU)
        await box.register("free", small_layer(), policy="prefer-gpu")
        await box.register("tied", small_layer(), policy=GPU)
        await until_on_gpu(box, "free")
        gpu.on_run = fault
        for result in await asyncio.gather(*(box.run("free", X) for _ in range(6))):
            assert result.device == "cpu"
            assert_result(result.outputs["output"], small_layer(), X)
        assert supervisor.faults == caplog.messages.count("device_down") == 1
        for name, device in (("tied", "auto"), ("free", GPU)):
            with pytest.raises(DeviceFault, match="out of service: CL_OUT_OF_RESOURCES"):
                await box.run(name, X, device=device)

        await until(lambda: "probe_failed" in caplog.messages)
        assert supervisor.outage
        gpu.on_run = lambda inputs: None
        await until_on_gpu(box, "free")
        assert_result((await box.run("tied", X)).outputs["output"], small_layer(), X)
        assert supervisor.faults == 1 and gpu.openings >= 3


@on_loop
async def test_a_real_driver_is_opened_afresh_after_a_fault(tmp_path, opencl, monkeypatch):
    info = open_test_device("opencl").info
    async with rig(tmp_path) as box:
        box.core.add_device(
            info, partial(open_listed, info, default_cache_dir(), None), in_rotation=False
        )
        await box.register("edges", small_layer(), policy=opencl)
        await box.run("edges", X)
        supervisor = box.supervisor(opencl)
        spoilt = supervisor.executor.device
        (execution,) = box.core.shapes.entries()[0].placements[supervisor].executions.values()
        with monkeypatch.context() as patch, pytest.raises(DeviceFault):
            patch.setattr(type(execution), "run", fault)
            await box.run("edges", X)
        await until(lambda: supervisor.executor)
        assert supervisor.executor.device is not spoilt
        assert_result((await box.run("edges", X)).outputs["output"], small_layer(), X)


@on_loop
async def test_a_probe_with_a_wrong_result_does_not_pass(tmp_path, caplog):
    async with rig(tmp_path) as box:
        gpu = box.add_gpu()
        await box.register("edges", small_layer(), policy="prefer-gpu")
        gpu.on_compile = fault
        assert await devices_used(box, "edges", 1) == ["cpu"]
        await until(lambda: box.supervisor(GPU).outage)
        gpu.on_run, gpu.on_compile = (lambda inputs: inputs[0].fill(1)), (lambda: None)
        await until(lambda: "came out wrong" in str([vars(it) for it in caplog.records]))
        assert box.supervisor(GPU).outage


@on_loop
async def test_a_gpu_whose_memory_is_full_stays_in_rotation(tmp_path):
    async with rig(tmp_path) as box:
        box.add_gpu(shares_host_memory=False, memory_bytes=64 << 10)
        await box.register("small", small_layer(), policy="prefer-gpu")
        await box.register("large", small_layer(channels=64), policy="prefer-gpu")
        for _ in range(5):
            assert (await box.run("large", small_input(channels=64))).device == "cpu"
            await until(lambda: not box.supervisor(GPU).planning)
        await until_on_gpu(box, "small")
        assert box.supervisor(GPU).faults == 0


@pytest.mark.parametrize("hook", ["on_run", "on_compile"])
@on_loop
async def test_a_hang_takes_the_device_out_and_then_fails_liveness(tmp_path, hook):
    async with rig(tmp_path, device_timeout=0.05) as box:
        gpu, liveness = box.add_gpu(), Liveness(box.core.dispatcher.supervisors, 0.05)
        await box.register("edges", small_layer(), policy="prefer-gpu")
        await until_on_gpu(box, "edges")
        setattr(gpu, hook, hang := Hold())
        x = X if hook == "on_run" else small_input(size=9)
        tied, free = box.start("edges", x, device=GPU), box.start("edges", x)
        await until(lambda: hang.held)
        assert liveness.problem() is None

        await liveness.watch(patience=0.05)
        assert GPU in liveness.problem()
        assert (await free).device == "cpu"
        with pytest.raises(DeviceFault, match="late"):
            await tied
        hang.release()
        await until(lambda: not box.supervisor(GPU).outage)
        watching = asyncio.create_task(liveness.watch(patience=60))
        await until(lambda: liveness.problem() is None)
        watching.cancel()


@pytest.mark.parametrize("shared", [False, True])
@on_loop
async def test_a_hung_driver_that_wakes_writes_to_no_array_of_the_call(tmp_path, shared):
    async with rig(tmp_path, device_timeout=0.05) as box:
        gpu = box.add_gpu()
        await box.register("edges", small_layer(), policy="prefer-gpu")
        await until_on_gpu(box, "edges")
        gpu.on_run, runs = (hang := Hold()), len(gpu.plans_run)
        out = small_input(1)
        call = box.start("edges", X, allocate=lambda _: [out], shared=shared)
        await until(lambda: hang.held and box.supervisor(GPU).check())
        y = (await call).outputs["output"]
        assert_result(y, small_layer(), X)
        assert y is out or not shared
        y[...] = 7
        hang.release()
        await until(lambda: len(gpu.plans_run) > runs and not box.supervisor(GPU).outage)
        assert (y == 7).all()


@on_loop
async def test_abandoned_calls_leave_no_planning_queued_and_other_layers_a_planner(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("flooded", small_layer())
        await box.register("other", small_layer(1))
        box.cpu.on_compile = hold = Hold()
        flood = [box.start("flooded", small_input(size=size)) for size in range(3, 13)]
        await until(lambda: box.supervisor("cpu").planning == len(flood) and hold.held)
        box.cpu.on_compile = compiled = mock.Mock()
        await box.run("other", X)
        for call in flood:
            call.cancel()
        await until(lambda: box.supervisor("cpu").planning == 1)
        hold.release()
        await until(lambda: not box.supervisor("cpu").planning)
        assert len(hold.held) == compiled.call_count == 1


@on_loop
async def test_a_caller_that_always_gives_up_sooner_than_planning_ends_is_served(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        for _ in range(2):
            box.cpu.on_compile = hold = Hold()
            call = box.start("edges", X)
            await until(lambda hold=hold: hold.held)
            call.cancel()
            await until(call.done)
            hold.release()
            await until(lambda: not box.supervisor("cpu").planning)
        box.cpu.on_compile = fault
        await box.run("edges", X)
