import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from convserve.errors import DeadlineExceeded, ResourceExhausted
from convserve.scheduling.queue.fair_queue import FairQueue
from convserve.scheduling.queue.job import Job, Terms
from convserve.scheduling.queue.placement import Placement
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until

X = small_input()


def test_flows_share_time_not_turns():
    queue = FairQueue(most_running=1)
    for flow, seconds, count in (("heavy", 8.0, 3), ("light", 1.0, 12)):
        placement = Placement(SimpleNamespace(seconds=seconds), None)
        for _ in range(count):
            queue.put(Job(flow, placement, [], [], Terms(0.0), 0.0, 0.0, None))
    order = ""
    while taken := queue.take(0.0):
        order += taken[1][0].flow[0]
        queue.finished(taken[1][0].flow)
    assert order == "h" + "l" * 8 + "h" + "l" * 4 + "h"


@on_loop
async def test_a_heavy_layer_leaves_a_worker_and_room_for_a_light_one(tmp_path):
    async with rig(tmp_path, queue_calls=8, workers=3, batching=False) as box:
        await box.register("heavy", small_layer(0))
        await box.register("light", small_layer(1))
        hold, big = Hold(), small_input(size=9)
        box.cpu.on_run = lambda inputs: inputs[0].shape == big.shape and hold()
        heavy = [box.start("heavy", big) for _ in range(4)]
        await until(lambda: len(hold.held) == box.waiting() == 2)
        with pytest.raises(ResourceExhausted, match="--queue-calls is 8") as caught:
            await box.run("heavy", big)
        assert (
            caught.value.retryable
            and box.core.metrics.labelled["heavy"].rejections["queue_calls"] == 1
        )
        assert_result((await box.run("light", X)).outputs["output"], small_layer(1), X)
        hold.release()
        await asyncio.gather(*heavy)
        await box.run("heavy", big)


@on_loop
@pytest.mark.parametrize("quick", [False, True], ids=["on a worker", "on the loop"])
async def test_planning_for_a_call_that_halves_cannot_hold_delays_nobody(tmp_path, quick):
    async with rig(tmp_path, workers=1) as box:
        box.cpu.quick, hold = quick, Hold()
        # As on a processor with half arithmetic.
        box.cpu.on_bind = lambda plan: object.__setattr__(plan, "in_fp32", lambda: hold() or plan)
        for name in ("half", "other"):
            await box.register(name, small_layer())
        for _ in range(4):
            await box.run("half", X)
        faint = box.start("half", X * 1e-6)
        await until(lambda: hold.held)
        await box.run("other", X)
        await box.run("half", X)
        hold.release()
        assert_result((await faint).outputs["output"], small_layer(), X * 1e-6)


@on_loop
async def test_the_queue_is_bounded_in_bytes_yet_takes_one_call_of_any_size(tmp_path):
    async with rig(tmp_path, queue_bytes=8 * X.nbytes) as box:
        for name in ("one", "two"):
            await box.register(name, small_layer())
            await box.run(name, X)
        box.cpu.on_run = hold = Hold()
        huge = box.start("one", small_input(size=64))
        await until(lambda: hold.held)
        other = box.start("two", X)
        await until(lambda: len(hold.held) == 2)
        for name in ("one", "two"):
            with pytest.raises(ResourceExhausted, match="--queue-bytes") as caught:
                await box.run(name, X)
            assert caught.value.retryable
        hold.release()
        await asyncio.gather(huge, other)


@on_loop
async def test_work_that_nobody_waits_for_is_dropped_before_it_runs(tmp_path):
    async with rig(tmp_path, workers=1, batching=False) as box:
        await box.register("edges", small_layer())
        box.cpu.on_run = hold = Hold()
        running = box.start("edges", X)
        await until(lambda: hold.held)
        late, gone = box.start("edges", X, deadline=time.monotonic()), box.start("edges", X)
        await until(lambda: box.waiting() == 2)
        gone.cancel()
        await until(gone.done)
        assert box.waiting() == 1
        hold.release()
        await running
        with pytest.raises(DeadlineExceeded):
            await late
        assert len(box.cpu.plans_run) == 1
        rejections = box.core.metrics.labelled["edges"].rejections
        assert rejections["deadline"] == rejections["cancelled"] == 1


@on_loop
async def test_cancelling_a_running_call_waits_for_its_arrays(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        box.cpu.on_run = hold = Hold()
        call = box.start("edges", X)
        await until(lambda: hold.held)
        for _ in range(3):
            call.cancel()
            await asyncio.sleep(0.005)
        assert not call.done()
        hold.release()
        await until(call.cancelled)


@on_loop
async def test_arrays_are_not_copied_and_only_quick_calls_run_on_the_loop(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer())
        seen, out = [], small_input(1)
        box.cpu.on_run = lambda inputs: seen.append((inputs[0], threading.current_thread()))
        for quick, alone in ((False, False), (False, True), (True, False)):
            box.cpu.quick = quick
            for _ in range(12):
                result = await box.run("edges", X, allocate=lambda tensors: [out], alone=alone)
            assert seen[-1][0] is X and result.outputs["output"] is out
            assert (seen[-1][1] is threading.current_thread()) == (quick or alone)
        assert_result(out, small_layer(), X)


@on_loop
async def test_planning_holds_neither_the_loop_nor_a_worker(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        await box.register("edges", small_layer())
        await box.run("edges", X)
        box.cpu.on_compile = hold = Hold()
        fresh = [box.start("edges", small_input(size=9)) for _ in range(3)]
        await until(lambda: hold.held)
        await box.run("edges", X)
        fresh.pop(0).cancel()
        hold.release()
        await asyncio.gather(*fresh)
        assert len(hold.held) == 1


@on_loop
async def test_a_run_is_interrupted_once_its_caller_has_gone_and_the_next_is_whole(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        await box.register("edges", small_layer())
        box.cpu.on_run, out = (hold := Hold()), 0 * X
        gone = box.start("edges", X, allocate=lambda _: [out])
        await until(lambda: hold.held)
        gone.cancel()
        await asyncio.sleep(0)
        hold.release()
        await until(gone.cancelled)
        assert not out.any()
        assert_result((await box.run("edges", X)).outputs["output"], small_layer(), X)
