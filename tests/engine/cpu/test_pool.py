"""The compute threads: how many, where they run, and what they cost when idle."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import convserve as cs
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.runtime import host
from tests.support.cases import conv_problem

TASKS = Path("/proc/self/task")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def gemm_bench(device):
    bench = CandidateBench(device, conv_problem((1, 16, 24, 24), 32, (3, 3)))
    return bench, candidates(device, bench.problem, "gemm")[0]


def open_with_helpers(**options):
    """A device that has run, and the /proc folders of its threads once they are asleep."""
    before = set(TASKS.iterdir())
    device = CpuDevice(**options)
    helpers = set(TASKS.iterdir()) - before
    bench, candidate = gemm_bench(device)
    assert bench.check(candidate).passed
    while not all(map(is_parked, helpers)):
        time.sleep(0.01)
    return device, helpers


def is_parked(task):
    """Asleep twice in a row without having run, and so not merely waiting for a lock."""
    earlier = status(task)
    time.sleep(0.02)
    return earlier == status(task) and earlier[0].startswith("S")


def status(task):
    fields = dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())
    return fields["State"], fields["voluntary_ctxt_switches"], fields["nonvoluntary_ctxt_switches"]


@linux_only
def test_idle_threads_sleep_and_are_never_woken():
    _device, helpers = open_with_helpers(threads=3)
    asleep = list(map(status, helpers))
    time.sleep(0.3)
    assert len(helpers) == 2  # the caller is the third
    assert list(map(status, helpers)) == asleep


@linux_only
def test_workers_start_no_threads_of_their_own():
    device, _ = open_with_helpers(threads=2)
    before = set(TASKS.iterdir())
    benches = [gemm_bench(device) for _ in range(4)]
    assert all(bench.check(candidate).passed for bench, candidate in benches)
    assert set(TASKS.iterdir()) <= before


@linux_only
def test_work_is_held_to_the_chosen_cores_and_the_caller_is_let_go():
    allowed = os.sched_getaffinity(0)
    core = max(allowed)
    device, helpers = open_with_helpers(threads=2, cores=[core])
    assert [os.sched_getaffinity(int(task.name)) for task in helpers] == [{core}]
    assert os.sched_getaffinity(0) == allowed
    assert CpuDevice(cores=[core]).threads == 1

    bench, candidate = gemm_bench(device)
    bench.run(candidate)
    caller, seen = threading.get_native_id(), threading.Event()

    def watch():
        while os.sched_getaffinity(caller) != {core}:
            time.sleep(0.001)
        seen.set()

    threading.Thread(target=watch, daemon=True).start()
    while not seen.is_set():  # the watcher sees it only if the GIL is released
        bench.bind(candidate).replay(20)


@pytest.mark.parametrize("threads", [1, 3])
def test_callers_that_share_the_pool_each_get_their_own_result(threads):
    device = CpuDevice(threads=threads)

    def work(size):
        bench = CandidateBench(device, conv_problem((1, 8, size, size), 24, (3, 3)))
        wanted = candidates(device, bench.problem, "winograd_f4x3")
        return all(bench.check(candidate).passed for candidate in wanted * 10)

    with ThreadPoolExecutor(5) as callers:
        assert all(callers.map(work, range(12, 22)))


def test_a_long_run_gives_way_to_a_short_one():
    script = """
import os, threading, time
from convserve.engine.cpu.device import CpuDevice
from tests.engine.cpu.test_pool import gemm_bench
device = CpuDevice(threads=2)
(endless, candidate), (short, _) = gemm_bench(device), gemm_bench(device)
endless.run(candidate)
endless.output.fill(0)
threading.Thread(target=endless.bind(candidate).replay, args=(10**12,)).start()
while not endless.output.any():
    time.sleep(0.001)
os._exit(0 if short.check(candidate).passed else 1)
"""
    run_script(script)


def test_a_forked_child_gets_threads_of_its_own_even_in_the_middle_of_a_run():
    script = """
import os, threading, time
from convserve.engine.cpu.device import CpuDevice
from tests.engine.cpu.test_pool import gemm_bench
device = CpuDevice(threads=3)
(endless, candidate), (other, _) = gemm_bench(device), gemm_bench(device)
endless.run(candidate)
other.run(candidate)
endless.output.fill(0)
threading.Thread(target=endless.bind(candidate).replay, args=(10**12,)).start()
while not endless.output.any():
    time.sleep(0.001)
if (child := os.fork()) == 0:
    os._exit(0 if other.check(candidate).passed else 1)
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    run_script(script)


def run_script(script):
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", script], cwd=root, check=True, timeout=200)


V1 = "4:cpu,cpuacct:/pod/box\n3:memory:/other"


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 50000"}, 3),
        ("0::/a:b", {"a:b/cpu.max": "400000 100000", "c/cpu.max": "100000 100000"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 8),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
    ],
)
def test_the_cgroup_quota_caps_the_default_threads(tmp_path, membership, files, threads):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host.default_threads(8, tmp_path) == threads


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 1.5}, {"cores": []}, {"cores": [10**6]}, {"isa": "sve"}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(cs.Error, match=f"^{next(iter(options))} is "):
        CpuDevice(**options)


def test_arrays_that_do_not_match_the_plan_are_refused():
    bench, candidate = gemm_bench(CpuDevice(threads=1))
    execution, x = bench.bind(candidate), np.zeros(bench.problem.input_shape, np.float32)
    with pytest.raises(ValueError, match="no run to replay"):
        execution.replay(1)
    with pytest.raises(ValueError, match="smaller than the plan"):
        execution.run([x[:, :-1]], [bench.output])
    with pytest.raises(ValueError, match="number of arrays"):
        execution.run([x], [])


ONE_LONG_LAUNCH = """
import os, threading, time, numpy as np, convserve as cs
layer = cs.Conv2d(np.ones((32, 32, 15, 15)), padding=7)
run = cs.prepare(layer, threads=2, tune="off", algorithm="gemm")
x, out = np.ones((1, 320, 320, 32), np.float32), np.zeros((1, 320, 320, 32), np.float32)
long = threading.Thread(target=run, args=(x,), kwargs={"out": out, "layout": "nhwc"})
"""


def test_one_long_kernel_gives_way_between_its_tasks_and_loses_none():
    run_script(
        ONE_LONG_LAUNCH
        + """
short = cs.prepare(cs.Conv2d(np.ones((32, 32, 1, 1))), threads=2, tune="off")
y = short(x[:, :200], layout="nhwc")
long.start()
while not out.any():
    time.sleep(0.001)
short(x[:, :200], layout="nhwc", out=y)
assert not out.all()
long.join()
assert out.all() and (out[:, 7:-7, 7:-7] == 32 * 15 * 15).all()
"""
    )


def test_an_interrupt_ends_a_kernel_between_its_tasks():
    run_script(
        ONE_LONG_LAUNCH
        + """
long.start()
while not out.any():
    time.sleep(0.001)
run._worker.context.interrupt(True)
long.join()
assert not out.all()
"""
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_kernels_take_subnormals_as_zero_but_neither_halves_nor_the_callers_do(threads):
    run = cs.prepare(cs.Conv2d(np.full((1, 1, 1, 1), 2.0**20)), threads=threads, tune="off")
    tiny = np.full((1, 1, 512, 512), 1e-39, np.float32)
    assert not run(tiny).any()
    assert (tiny * np.float32(0.5)).view(np.uint32).all()
    assert (run(np.full(tiny.shape, -(2.0**-24), np.float16)) == -(2.0**-4)).all()
