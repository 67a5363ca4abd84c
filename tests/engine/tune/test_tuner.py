"""The tuner, with real kernels and one algorithm that misbehaves on purpose."""

import math
import os
import random
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import convserve as cs
from convserve.engine.backend.algorithm import Algorithm
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning import forms
from convserve.engine.planning.forms import FormSearch
from convserve.engine.planning.planner import Planner
from convserve.engine.tune import graphs
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.effort import Allowance
from convserve.engine.tune.search import Search
from convserve.engine.tune.tuner import Tuner
from convserve.errors import Cancelled, DeviceFault, ResourceExhausted
from convserve.ir.problems import Convolve
from convserve.model.pipeline import as_pipeline
from tests.support.onnx_models import FIXTURES

LAYER = as_pipeline(cs.Conv2d(np.random.default_rng(0).standard_normal((16, 16, 3, 3)), padding=1))
GRAPH = lower(LAYER, Signature.of_shapes(LAYER, [(1, 16, 40, 40)]))


class Misbehaving(Algorithm):
    """Claims to be free. It does one task of an honest algorithm's work, or worse."""

    name = "misbehaving"
    solves = Convolve

    def __init__(self, honest, fault):
        self.honest, self.fault = honest, fault

    def usable(self, problem, device):
        return True

    def variants(self, problem, device):
        return self.honest.variants(problem, device)[:1]

    def cost(self, problem, variant, device):
        return 0.0

    def pack(self, *arguments):
        if self.fault == "fails":
            raise DeviceFault("the driver refused it")
        if self.fault == "starves":
            raise ResourceExhausted("there is no room")
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return self.honest.pack(*arguments)

    def plan(self, problem, variant, device):
        one_row = problem.with_shapes(problem.input_shape, (1, 16, 1, 40))
        return self.honest.plan(one_row, variant, device)


def planner_with(folder, fault=None, threads=1):
    device = CpuDevice(threads=threads)
    if fault:
        honest = next(it for it in device.algorithms if it.name == "gemm")
        device.algorithms = (Misbehaving(honest, fault), *device.algorithms)
    return Planner(device, TuningCache(Path(folder)))


def picks(plan):
    return [str(step.candidate) for step in plan.steps]


@pytest.mark.parametrize("level", ["fast", "full"])
@pytest.mark.parametrize(("fault", "outcome"), [("cuts corners", "wrong"), ("fails", "failed")])
def test_a_bad_candidate_is_dropped_and_counted(tmp_path, level, fault, outcome):
    planner = planner_with(tmp_path, fault)
    assert "misbehaving" not in planner.plan(GRAPH, level).algorithms
    assert planner.tuner.stats[outcome] >= 1
    assert "misbehaving" not in planner_with(tmp_path, fault).plan(GRAPH, "cached").algorithms


def test_a_candidate_that_killed_the_process_is_not_tried_again(tmp_path):
    script = (
        "import sys; from tests.engine.tune.test_tuner import GRAPH, planner_with;"
        "planner = planner_with(sys.argv[1], 'dies'); planner.plan(GRAPH, sys.argv[2]);"
        "print(planner.tuner.stats['fatal'])"
    )

    def start(level):
        command = [sys.executable, "-c", script, tmp_path, level]
        return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)

    assert start("fast").returncode == -signal.SIGKILL
    assert start("cached").returncode == 0
    assert int(start("fast").stdout) >= 1


def test_a_kill_during_the_only_candidate_does_not_lose_the_pipeline(tmp_path, monkeypatch):
    pool = as_pipeline(cs.ops.Pool("max", 2))
    graph = lower(pool, Signature.of_shapes(pool, [(1, 8, 8, 4)], "nhwc"))
    with monkeypatch.context() as killed:
        killed.setattr(Path, "unlink", lambda *_, **__: None)
        killed.setattr(TuningCache, "write", lambda *_: None)
        planner_with(tmp_path).plan(graph, "fast")
    assert list(tmp_path.rglob("*.trying"))
    assert picks(planner_with(tmp_path).plan(graph, "fast")) == ["pool None"]


def test_a_shortage_of_memory_is_not_blamed_on_the_device(tmp_path):
    planner = planner_with(tmp_path, "starves")
    planner.device.algorithms = planner.device.algorithms[:1]
    with pytest.raises(ResourceExhausted, match="no room"):
        planner.plan(GRAPH, "fast")


def test_a_mark_held_by_a_live_process_bans_nothing(tmp_path):
    with TuningCache(tmp_path).attempt("key"):
        assert not TuningCache(tmp_path).was_fatal("key")
    assert not TuningCache(tmp_path).was_fatal("key")


@pytest.mark.parametrize(("model_error", "tried"), [(math.inf, True), (3.0, False)])
def test_a_trusted_cost_model_spares_timing_the_hopeless(tmp_path, model_error, tried):
    planner = planner_with(tmp_path, "fails")
    planner.device.model_error = model_error
    planner.device.algorithms[0].cost = lambda *_: 1000.0
    planner.plan(GRAPH, "full")
    assert bool(planner.tuner.stats["failed"]) == tried


def test_the_hopeless_still_run_when_the_favourite_is_wrong(tmp_path):
    planner = planner_with(tmp_path, "cuts corners")
    planner.device.model_error = 3.0
    (algorithm,) = planner.plan(GRAPH, "full").algorithms
    assert algorithm != "misbehaving" and planner.tuner.stats["wrong"]


def tuned_with(planner, monkeypatch, seconds):
    """`seconds(candidate)` stands for every timing."""
    monkeypatch.setattr(Search, "_sample", lambda search, candidate: seconds(candidate))
    return planner.tuner.tuned(GRAPH.tasks[0], None, "full", Allowance(40))


def test_on_a_gpu_the_fastest_wins_although_its_first_timing_was_disturbed(tmp_path, monkeypatch):
    planner = planner_with(tmp_path)
    planner.device.info = replace(planner.device.info, is_gpu=True)
    fastest = planner.tuner.ranked(GRAPH.tasks[0].problem, None)[-1].candidate
    timings = iter([10.0])
    tuned = tuned_with(planner, monkeypatch, lambda it: next(timings, 0.5) if it == fastest else 1)
    assert tuned == (fastest, 0.5)


def test_a_lucky_timing_does_not_unseat_the_cost_models_pick(tmp_path, monkeypatch):
    planner, timings = planner_with(tmp_path), iter([0.1])
    pick, *_, lucky = planner.tuner.ranked(GRAPH.tasks[0].problem, None)

    def seconds(candidate):
        return next(timings, 2.0) if candidate == lucky.candidate else 1.0

    assert tuned_with(planner, monkeypatch, seconds).candidate == pick.candidate


@pytest.mark.parametrize("faster", [False, True])
def test_a_tuned_plan_takes_over_only_if_it_is_faster_as_a_whole(tmp_path, monkeypatch, faster):
    conv = cs.Conv2d(np.ones((16, 16, 3, 3)), padding=1)
    model = cs.Pipeline(["x"], [cs.Node("a", conv, ["x"]), cs.Node("b", conv, ["a"])], ["b"])
    graph = lower(model, Signature.of_shapes(model, [(1, 16, 40, 40)]))
    planner = planner_with(tmp_path)
    untuned = picks(planner.plan(graph, "off"))
    monkeypatch.setattr(Search, "_sample", lambda _, it: 2e-4 if str(it) in untuned else 1e-4)

    def stopwatch(execution, *arrays):
        return lambda: 1.0 if (picks(execution.plan) != untuned) == faster else 2.0

    monkeypatch.setattr(graphs, "Stopwatch", stopwatch)
    tuned = picks(planner.plan(graph, "fast"))
    assert (tuned != untuned) == faster
    assert picks(planner_with(tmp_path).plan(graph, "cached")) == tuned
    planner.reject_tuning(graph)
    for level in "cached", "fast":
        assert picks(planner_with(tmp_path).plan(graph, level)) == untuned


def test_a_search_of_forms_that_ends_in_untimed_ones_falls_back_on_a_timed_path(
    tmp_path, monkeypatch
):
    model = cs.from_onnx(FIXTURES / "detector-torchscript-dynamic.onnx")
    graph = lower(model, Signature.of_shapes(model, [(1, 3, 64, 64)]))
    pick, search, dead_ends = random.Random(0), FormSearch.cheapest, []

    def noisy(tuner, task, name, *_):
        choice = tuner.modelled(task.problem, name)
        return choice._replace(seconds=choice.seconds * pick.uniform(0.2, 5))

    def watched(*arguments):
        found = search(*arguments)
        dead_ends.append(found is None)
        return found

    monkeypatch.setattr(Tuner, "tuned", noisy)
    monkeypatch.setattr(FormSearch, "cheapest", watched)
    monkeypatch.setattr(forms, "_BEAM", 1)
    for folder in range(8):
        plan = planner_with(tmp_path / str(folder)).plan(graph, "fast")
        assert plan.outputs == graph.outputs
    assert any(dead_ends)


def test_it_stops_between_timings_and_blames_no_candidate(tmp_path):
    planner, marks = planner_with(tmp_path), []

    def progress(*_):
        marks.extend(tmp_path.rglob("*.trying"))
        if planner.tuner.stats["timed"] == 2:
            raise Cancelled("the caller has gone")

    with pytest.raises(Cancelled):
        planner.plan(GRAPH, "full", progress=progress)
    assert planner.tuner.stats["timed"] == 2
    assert not marks and not planner.tuner.cache.has_marks()


def test_a_clean_stop_blames_only_a_candidate_that_has_hung(tmp_path, monkeypatch):
    cache = TuningCache(tmp_path)
    with cache.attempt("sound"):
        cache.withdraw_attempts()
        assert not cache.has_marks()
    monkeypatch.setattr("convserve.engine.tune.cache._HUNG_SECONDS", -1)
    with cache.attempt("hung"):
        cache.withdraw_attempts()
        assert cache.was_fatal("hung")


def test_a_search_out_of_time_keeps_the_cost_models_pick(tmp_path):
    tuner, (task,) = planner_with(tmp_path).tuner, GRAPH.tasks
    assert tuner.tuned(task, None, "full", Allowance(0))[0] == tuner.modelled(task.problem)[0]
    assert tuner.stats == {"timed": 1}


def test_on_a_gpu_what_has_been_built_is_timed_although_building_took_all_the_time(tmp_path):
    tuner, (task,) = planner_with(tmp_path).tuner, GRAPH.tasks
    tuner.device.info = replace(tuner.device.info, is_gpu=True)
    tuner.tuned(task, None, "fast", Allowance(0))
    assert tuner.stats["timed"] > 2


def test_a_restart_or_a_twin_box_times_nothing(tmp_path):
    tuned = picks(planner_with(tmp_path / "a").plan(GRAPH, "full"))
    twin = planner_with(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    for level in ("cached", "fast", "full"):
        assert picks(twin.plan(GRAPH, level)) == tuned
    assert not twin.tuner.stats


@pytest.mark.parametrize("change", ["damage", "threads", "effort"])
def test_a_result_that_no_longer_holds_is_tuned_again(tmp_path, change):
    planner_with(tmp_path).plan(GRAPH, "fast")
    for file in tmp_path.glob("tuning/*") if change == "damage" else ():
        file.write_bytes(file.read_bytes() + b" ")
    planner = planner_with(tmp_path, threads=2 if change == "threads" else 1)
    planner.plan(GRAPH, "full" if change == "effort" else "fast")
    assert planner.tuner.stats["timed"] > 0


def test_an_unwritable_cache_only_loses_the_results(tmp_path):
    (tmp_path / "tuning").write_text("a file where the folder should be")
    planner = planner_with(tmp_path)
    tuned = picks(planner.plan(GRAPH, "fast"))
    assert picks(planner.plan(GRAPH, "cached")) == tuned


def test_off_and_cached_time_nothing_and_progress_counts_up(tmp_path):
    planner, told = planner_with(tmp_path), []
    assert picks(planner.plan(GRAPH, "off")) == picks(planner.plan(GRAPH, "cached"))
    assert not planner.tuner.stats
    planner.plan(GRAPH, "fast", progress=lambda done, total, _: told.append((done, total)))
    total = told[0][1]
    assert list(dict.fromkeys(told)) == [(done, total) for done in range(total + 1)]
