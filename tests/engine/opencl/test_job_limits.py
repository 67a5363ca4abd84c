"""Mainline Mali drivers: no timestamps, and jobs that Linux kills while Rusticl reports success."""

import math
import threading
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import convserve as cs
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.devices import default_cache_dir
from convserve.engine.opencl import _replay
from convserve.engine.opencl.runtime.slices import SLICE_SECONDS, slices
from convserve.engine.opencl.traits import read_traits
from convserve.errors import DeviceFault
from tests.support.cases import conv_problem
from tests.support.devices import prepare_on
from tests.support.opencl import REPORTS, WITHOUT_CUDA, in_own_forms, open_opencl

DOUBLE = cs.Conv2d(2 * np.eye(4).reshape(4, 4, 1, 1))
X = np.arange(4 * 64 * 64, dtype=np.float32).reshape(1, 4, 64, 64)


@pytest.fixture
def launches(monkeypatch):
    """The arguments of each launch that is bound."""
    seen, make = [], _replay.Launch
    monkeypatch.setattr(_replay, "Launch", lambda *given: seen.append(given) or make(*given))
    return seen


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("Mali-G52 r1 (Panfrost)", 0.5),
        ("Mali-T860 (Panfrost)", 0.5),
        ("Mali-G610 (Panfrost)", 5.0),
        ("Mali-G715 MC7 (Panfrost)", 5.0),
        ("Mali-G610 r0p0", math.inf),
    ],
)
def test_the_limit_follows_the_kernels_driver(name, limit):
    assert read_traits(SimpleNamespace(**vars(REPORTS["mali"]) | {"name": name})).job_limit == limit


@pytest.mark.parametrize("wanted", [1, 2, 5, 17, 60, 1000])
def test_slices_cover_each_work_group_once(wanted):
    grid, local = (40, 12, 3), (8, 3, 1)
    covered, found = np.zeros(grid, int), list(slices(grid, local, wanted, grid))
    for offset, size, share in found:
        assert not np.any(np.mod([offset, size], local))
        assert share < 4 / min(wanted, 60)
        covered[tuple(map(slice, offset, np.add(offset, size)))] += 1
    assert (covered == 1).all()
    assert min(wanted, 60) <= len(found) < 2 * wanted


def test_no_slice_has_more_work_groups_on_an_axis_than_the_driver_takes():
    found = list(slices((8, 22, 1), (4, 2, 1), 1, (9, 4, 4)))
    assert [it.grid for it in found] == [(8, 6, 1), (8, 8, 1), (8, 8, 1)]


@pytest.mark.parametrize("name", ["direct", "winograd", "implicit_gemm", "subgroup"])
def test_sliced_launches_give_the_same_result_and_one_time_each(name, launches):
    device = open_opencl(default_cache_dir())
    if (problem := in_own_forms(device, name, conv_problem((2, 7, 29, 31), 21, (3, 3)))) is None:
        pytest.skip("needs Intel's subgroups: scripts/test-opencl.sh")
    device.slice_seconds, device.fewest_slice_items = 1e-9, 1
    bench, candidate = CandidateBench(device, problem), candidates(device, problem, name)[0]
    assert bench.check(candidate).passed
    kernels = bench.bind(candidate).plan.kernels
    assert len(launches) > len(kernels) == len(bench.run(candidate, timed=True))


def test_a_long_layer_is_cut_far_below_panfrosts_limit(launches):
    device = open_opencl(default_cache_dir(), vendor="mali", job_limit=0.5, compute_units=1)
    problem = conv_problem((1, 64, 256, 256), 64, (7, 7), padding=3)
    CandidateBench(device, problem).bind(candidates(device, problem, "direct")[0])
    seconds = [launch[5] for launch in launches]
    assert sum(seconds) > 0.25 and max(seconds) < 2 * SLICE_SECONDS


def stall(run, times, monkeypatch):
    """Makes the next attempts take as long as a killed job does."""
    worker, left = run._worker.context, iter(range(times))
    replay_of = worker.replay_of

    def stalled(execution):
        replay = replay_of(execution)
        if next(left, None) is not None:
            gate = cl.UserEvent(worker.device.api.context)
            cl.enqueue_barrier(worker.queue, wait_for=[gate])
            threading.Timer(0.3, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        return replay

    monkeypatch.setattr(worker, "replay_of", stalled)


def test_a_wait_that_reaches_the_limit_is_done_again_and_then_is_a_fault(monkeypatch):
    # Through pinned memory, so that no blocking upload sits out the stall.
    device = open_opencl(
        default_cache_dir(), job_limit=0.25, shares_host_memory=False, **WITHOUT_CUDA
    )
    run = prepare_on(device, DOUBLE, algorithm="pointwise")
    run(X)
    stall(run, 1, monkeypatch)
    np.testing.assert_array_equal(run(X + 1), 2 * X + 2)
    assert device.slice_seconds < SLICE_SECONDS
    stall(run, 2, monkeypatch)
    with pytest.raises(DeviceFault, match=r"took \d+ ms, and Linux kills a job .* after 250 ms"):
        run(X)


def test_a_driver_without_timestamps_is_timed_on_the_host(monkeypatch):
    make = cl.CommandQueue

    def refusing(context, properties=0):
        if properties & cl.command_queue_properties.PROFILING_ENABLE:
            code = cl.status_code.INVALID_QUEUE_PROPERTIES
            raise cl.LogicError(cl._cl._ErrorRecord("CommandQueue", code, ""))
        return make(context)

    monkeypatch.setattr(cl, "CommandQueue", refusing)
    run = prepare_on(open_opencl(default_cache_dir(), **WITHOUT_CUDA), DOUBLE)
    y = run(X)
    times = run.kernel_times()
    assert len(times) == len(run.plan.kernels) and min(seconds for _, seconds in times) > 0
    np.testing.assert_array_equal(y, 2 * X)


def test_an_interrupted_run_ends_between_slices_and_hands_back_no_old_bytes():
    run = prepare_on(open_opencl(default_cache_dir(), shares_host_memory=False), DOUBLE)
    run(X)
    run._worker.context.interrupt(True)
    assert not run(X, out=np.zeros_like(X)).any()
    run._worker.context.interrupt(False)
    np.testing.assert_array_equal(run(X + 1), 2 * X + 2)
