import asyncio
import time
from types import SimpleNamespace

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.backend.device import Timings
from convserve.model.stacking import stacked_pipeline
from convserve.scheduling.batching.batcher import Batcher
from convserve.scheduling.queue.placement import Placement
from tests.support.filters import assert_result, small_input, small_layer, whole_numbers
from tests.support.puppets import Hold, on_loop, rig, until

X, BATCH = small_input(), ops.Extent("x", 0)


def chain(*steps, shape=None):
    names = ["x", *(f"n{i}" for i in range(len(steps)))]
    nodes = [cs.Node(names[i + 1], op, names[i]) for i, op in enumerate(steps)]
    return cs.Pipeline([cs.Input("x", shape)], nodes, names[-1])


def joined(op, first, second):
    """`op` of two results, each of an op on the input or of a constant."""
    sides = {"a": first, "b": second}
    nodes = [cs.Node(name, it, "x" if it.arity else ()) for name, it in sides.items()]
    return cs.Pipeline("x", [*nodes, cs.Node("y", op, ["a", "b"])], "y")


RELU = ops.Activation("relu")
APART = {
    "a classifier": chain(small_layer(), ops.GlobalPool(), ops.Flatten(), ops.Softmax()),
    "a pinned batch": chain(small_layer(), shape=(1, 2, 6, 6)),
    "a reshape by the batch": chain(ops.Reshape((BATCH, 4, -1)), ops.Transpose((0, 2, 1))),
    "rows folded into the batch": chain(ops.Reshape((-1, 6)), ops.Softmax(1)),
    "a slice of channels": chain(ops.Slice((1,), (2,), (1,)), ops.Pad((0, 1, 0, 0), (0,) * 4)),
    "a broadcast constant": joined(ops.Binary("add"), RELU, ops.Constant(np.ones((2, 1, 1)))),
    "a reshape to a fixed batch": chain(ops.Reshape((1, -1))),
    "a flatten of everything": chain(ops.Flatten(0)),
    "a size that follows the batch": chain(ops.Slice((BATCH,), (6,), (2,))),
    "joined channels": joined(ops.Concat(1), RELU, small_layer()),
}
MIXED = {
    "softmax over the batch": chain(ops.Softmax(0)),
    "the batch moved and moved back": chain(ops.Transpose((1, 0, 2, 3)), ops.Reshape((-1, 72))),
    "a reversed batch": chain(ops.Slice((-1,), (-99,), (0,), (-1,))),
    "a padded batch": chain(ops.Pad((BATCH, 0, 0, 0), (0,) * 4)),
    "a joined batch": joined(ops.Concat(0), RELU, RELU),
    "a batch against rows": joined(ops.Binary("add"), RELU, ops.Reshape((-1,) + (1,) * 4)),
    "a constant with rows": joined(ops.Binary("add"), RELU, ops.Constant(np.ones((4, 1, 1, 1)))),
}


@pytest.mark.parametrize("case", APART)
def test_a_pipeline_found_to_keep_calls_apart_does(case):
    inputs = [small_input(seed) for seed in range(4)]
    inputs[2][...] = np.nan
    alone = cs.prepare(APART[case], tune="off")
    together = cs.prepare(stacked_pipeline(APART[case], [X.shape], 4), tune="off")
    expected = np.concatenate([alone(x) for x in inputs])
    np.testing.assert_allclose(together(np.concatenate(inputs)), expected, atol=1e-3)


@pytest.mark.parametrize("case", MIXED)
def test_a_pipeline_that_mixes_calls_is_found_out(case):
    assert stacked_pipeline(MIXED[case], [X.shape], 4) is None


async def crowd(box, inputs, options=lambda position: {}):
    """Results of calls that all waited behind one. Afterwards, planning has ended."""
    hold, hook = Hold(), box.cpu.on_run
    box.cpu.on_run = hold
    first = box.start("edges", inputs[0], **options(0))
    await until(lambda: hold.held)
    calls = [box.start("edges", x, **options(i)) for i, x in enumerate(inputs)]
    await until(lambda: box.waiting() == len(inputs))
    await until(lambda: not box.core.dispatcher.batcher or not box.core.dispatcher.batcher.planning)
    box.cpu.on_run = hook
    hold.release()
    await first
    return await asyncio.gather(*calls)


async def warm(box, x=X, **options):
    for _ in range(3):
        await box.run("edges", x, **options)


def slower_in_batches(inputs):
    return 0.1 if len(inputs[0]) > 1 else 1e-3


def launch_overhead(inputs):
    time.sleep(0.01)


@on_loop
async def test_waiting_calls_run_together_and_a_nan_stays_in_its_own(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        box.cpu.on_run = launch_overhead
        await box.register("edges", small_layer())
        await warm(box)
        inputs = [small_input(seed) for seed in range(7)]
        inputs[1][...] = np.nan
        await crowd(box, inputs)
        await crowd(box, inputs)
        results = await crowd(box, inputs)
        assert [it.batch_size for it in results] == [4, 4, 4, 4, 2, 2, 1]
        for result, x in zip(results, inputs, strict=True):
            assert_result(result.outputs["output"], small_layer(), x)
        assert (await box.run("edges", X)).batch_size == 1


@on_loop
async def test_a_size_that_measures_slower_is_given_up(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        box.cpu.seconds = slower_in_batches
        await box.register("edges", small_layer())
        await warm(box)
        sizes = [(await crowd(box, [X] * 2))[0].batch_size for _ in range(20)]
        assert 2 in sizes and sizes[-1] == 1


def is_kept(device, runs):
    """A size of two, where one call takes a second. A run is its time, its work and its share."""
    idle = SimpleNamespace(preparing=False, name=device)
    lone, batch = (Placement(SimpleNamespace(seconds=1.0), None, calls) for calls in (1, 2))
    lone.batches = (batch,)
    for _ in range(8):
        lone.observe(1.0, Timings(0.0, 1.0, 0.0, ()))
    for seconds, worked, share in runs:
        batch.observe(seconds, Timings(0.0, worked, 0.0, ()), share)
        Batcher().review(idle, lone, batch)
    return bool(lone.batches)


@pytest.mark.parametrize(("stalls", "kept"), [(2, True), (6, False)])
def test_a_size_that_pays_outlasts_a_few_stalled_runs(stalls, kept):
    times = [1.2] * 5 + [100.0] * stalls + [1.2] * 20
    assert is_kept("cpu", [(it, it, 1.0) for it in times]) == kept


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_a_size_is_not_blamed_for_its_workers_wait_for_a_busy_event_loop(device):
    assert is_kept(device, [(5.0, 1.2, 1.0)] * 20)
    assert not is_kept(device, [(5.0, 2.0, 1.0)] * 20)


def test_a_size_on_a_gpu_is_charged_only_its_share_of_overlapping_runs():
    assert is_kept("opencl:0", [(2.4, 2.4, 0.5)] * 20)
    assert not is_kept("cpu", [(2.4, 2.4, 0.5)] * 20)


@on_loop
async def test_a_size_is_not_judged_while_a_compiler_slows_the_device(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        await box.register("edges", small_layer())
        await box.register("new", small_layer(1))
        await warm(box)
        await crowd(box, [X] * 2)
        box.cpu.on_compile = compiler = Hold()
        other = box.start("new", X)
        await until(lambda: compiler.held)
        box.cpu.seconds = slower_in_batches
        assert {(await crowd(box, [X] * 2))[0].batch_size for _ in range(15)} == {2}
        compiler.release()
        await other


@on_loop
async def test_binding_a_batch_is_not_counted_as_its_running_time(tmp_path):
    """On a GPU each worker's binding takes many runs' time, which would end a size's trial."""
    async with rig(tmp_path, workers=1) as box:
        await box.register("edges", small_layer())
        await warm(box)
        box.cpu.on_bind = lambda plan: time.sleep(1)
        assert (await crowd(box, [X] * 2))[0].batch_size == 2
        (lone,) = box.core.shapes.entries()[0].placements.values()
        assert lone.batches[0].seconds < 1


@pytest.mark.parametrize(
    ("settings", "layer", "options"),
    [
        ({"batching": False}, small_layer(), {}),
        ({}, MIXED["softmax over the batch"], {}),
        ({}, small_layer(), {"weight": small_layer(1).weight}),
        ({}, small_layer(), {"algorithm": "gemm"}),
    ],
    ids=["turned off", "a pipeline that mixes calls", "weights in the call", "a pinned algorithm"],
)
@on_loop
async def test_what_is_never_batched(tmp_path, settings, layer, options):
    async with rig(tmp_path, workers=1, **settings) as box:
        await box.register("edges", layer)
        await warm(box, **options)
        for _ in range(2):
            assert {it.batch_size for it in await crowd(box, [X] * 4, lambda _: options)} == {1}


@on_loop
async def test_frames_share_a_batch_whatever_their_crops(tmp_path):
    async with rig(tmp_path, workers=1) as box:
        pipeline = chain(ops.Image("grey", 4))
        frames = [whole_numbers((8, 8), seed).astype(np.int8).view(np.uint8) for seed in range(3)]
        corners = [0, 4, 2]
        await box.register("edges", pipeline)
        await warm(box, frames[0])
        results = await crowd(box, frames, lambda i: {"crops": {"": (corners[i], 0, 4, 4)}})
        assert [it.batch_size for it in results] == [2, 2, 1]
        for result, frame, x in zip(results, frames, corners, strict=True):
            np.testing.assert_allclose(result.outputs["n0"][0, 0], frame[:4, x : x + 4], atol=1e-3)


@on_loop
async def test_a_lone_call_waits_for_company_only_if_its_layer_asks(tmp_path):
    async with rig(tmp_path) as box:
        await box.register("edges", small_layer(), batch_delay=0.2)
        assert (await box.run("edges", X)).phases.total >= 0.2
        sizes = set()
        while 2 not in sizes:
            first = box.start("edges", X)
            await asyncio.sleep(0.01)
            sizes = {it.batch_size for it in await asyncio.gather(first, box.run("edges", X))}

        await box.register("edges", small_layer(), replace=True)
        box.cpu.on_run = hold = Hold()
        executor, jobs = box.supervisor("cpu").executor, []
        submit = executor.run
        executor.run = lambda job: jobs.append(job) or submit(job)
        calls = [box.start("edges", X) for _ in range(4)]
        await until(lambda: len(jobs) == 4)
        hold.release()
        await asyncio.gather(*calls)
        assert all(job.due == job.submitted for job in jobs)
