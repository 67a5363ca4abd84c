"""A network at a size near an earlier one is planned from formulas, or at least with no search."""

import gc
from itertools import product

import numpy as np
import pytest

import convserve as cs
from convserve.engine.lower import lowerer
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning import planner, template
from tests.onnx.test_blocks import path_of
from tests.support.devices import prepare_on
from tests.support.onnx_models import assert_close, by_onnxruntime, by_reference, normal


@pytest.fixture
def cpu(device):
    if device.info.name != "cpu":
        pytest.skip("each shape costs several builds")
    return device


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


def classifier(stage=None):
    """Strides, a depthwise layer, a residual, a gate, a join and two pools."""

    def conv(name, source, outputs, inputs, size=1, **options):
        weight = normal(outputs, inputs, size, size, seed=len(name)) / size / inputs**0.5
        return cs.Node(name, cs.Conv2d(weight, padding="same", **options), source)

    nodes = [
        conv("stem", "image" if stage else "x", 16, 3, 3, stride=2, activation="relu"),
        conv("depthwise", "stem", 16, 1, 5, groups=16),
        cs.Node("squeeze", cs.ops.GlobalPool("average"), "depthwise"),
        conv("excite", "squeeze", 16, 16, activation="sigmoid"),
        cs.Node("gated", cs.ops.Binary("multiply"), ["depthwise", "excite"]),
        conv("projection", "gated", 16, 16, 3),
        cs.Node("sum", cs.ops.Binary("add"), ["projection", "stem"]),
        cs.Node("joined", cs.ops.Concat(1), ["sum", "gated"]),
        conv("narrower", "joined", 24, 32, 3, stride=2),
        cs.Node("best", cs.ops.GlobalPool("max"), "narrower"),
        conv("classifier_head", "best", 5, 24),
    ]
    frame = [cs.Node("image", stage, "x")] if stage else []
    return cs.Pipeline("x", frame + nodes, "classifier_head")


@pytest.mark.parametrize("name", ["transformer", "restorer"])
def test_a_near_width_is_right_and_needs_no_search(cpu, monkeypatch, name):
    searches, path = calls_of(monkeypatch, planner, "FormSearch"), path_of(name, "torchscript")
    # The restorer's sampling grid magnifies Winograd's rounding, which is not the subject here.
    run = prepare_on(cpu, cs.from_onnx(path), precision="fp32-strict")
    for width in range(64, 100, 4):
        x = normal(1, 3, 16, width)
        assert_close(run(x), by_onnxruntime(path, {"input": x})["output"])
    assert 1 <= len(searches) <= 3


def test_new_widths_are_neither_lowered_nor_assembled_nor_packed(cpu, monkeypatch):
    run = prepare_on(cpu, classifier())
    for width in (96, 100, 104):
        run(normal(1, 3, 24, width))
    packed = cpu.resources.times_packed
    slow = calls_of(monkeypatch, lowerer, "lower"), calls_of(monkeypatch, planner, "assemble")
    solved = calls_of(monkeypatch, template, "solve")
    for width in range(105, 145):
        run(normal(1, 3, 24, width))
    assert slow == ([], []) and cpu.resources.times_packed == packed
    assert len(solved) < 40  # of 40 times 8 steps


def test_formulas_give_what_planning_itself_would(cpu):
    """Lengths of 1 and a batch change the Graph, and other sizes change the blocking."""
    pipeline, random = classifier(), np.random.default_rng(0)
    run, lowering, by_formulas = prepare_on(cpu, pipeline), lowerer.Lowerer(pipeline, "fp32"), 0
    for (batch, height), width in product([(1, 8), (2, 9)], [*[None] * 14, 1, 2, 3]):
        x = normal(batch, 3, height, width or random.integers(40, 140))
        assert_close(run(x), by_reference(pipeline, {"x": x})["classifier_head"])
        signature = Signature.of_shapes(pipeline, [x.shape])
        graphs = lowering(signature), lower(pipeline, signature)
        assert [it[:4] for it in graphs[0].tasks] == [it[:4] for it in graphs[1].tasks]
        assert graphs[0].operations == graphs[1].operations
        by_formulas += not run.plan.selections
        for step in run.plan.steps:
            recipe = step.candidate.algorithm.plan(step.problem, step.candidate.variant, cpu)
            assert step.launches == recipe.launches
            room = zip(step.workspace, recipe.workspace, strict=True)
            assert all(held.nbytes >= needed for held, needed in room)
    assert by_formulas >= 12


def test_a_size_that_the_pipeline_cannot_take_is_still_refused_by_name(cpu):
    pipeline = cs.from_onnx(path_of("restorer", "torchscript"))
    run, messages = prepare_on(cpu, pipeline), []
    for width in (20, 22, 24):
        run(normal(1, 3, 16, width))
    for each in (run, prepare_on(cpu, pipeline)):
        with pytest.raises(cs.Error, match="node") as refusal:
            each(normal(1, 3, 16, 1))
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("tune", ["off", "cached"])
def test_a_new_frame_size_replans_only_the_image_stage(device, monkeypatch, tune):
    pipeline, random = classifier(cs.ops.Image("rgb", 16, scale=1 / 255)), np.random.default_rng(0)
    run = prepare_on(device, pipeline, tune=tune)
    frames = [random.integers(0, 256, (*it, 3), np.uint8) for it in ((30, 40), (77, 21), (9, 300))]
    run(frames[0])
    slow = calls_of(monkeypatch, lowerer, "lower"), calls_of(monkeypatch, planner, "assemble")
    solved = calls_of(monkeypatch, template, "solve")
    results = [run(it) for it in frames[1:]]
    assert slow == ([], []) and {task.node for _, task, _ in solved} <= {"image"}
    for frame, result in zip(frames[1:], results, strict=True):
        assert np.array_equal(result, prepare_on(device, pipeline)(frame))


def test_the_weights_go_with_the_last_plan(cpu):
    gc.collect()
    before, run = len(cpu.resources), prepare_on(cpu, classifier())
    for width in range(40, 48):
        run(normal(1, 3, 8, width))
    kept = run._planner
    assert len(cpu.resources) > before
    del run
    assert len(kept.device.resources) == before


def test_tuning_holds_for_every_frame_size(cpu, monkeypatch):
    run = prepare_on(cpu, classifier(cs.ops.Image("rgb", 16)), tune="fast")
    run(np.zeros((30, 40, 3), np.uint8))
    picks, searches = (
        [it.candidate for it in run.plan.steps],
        calls_of(monkeypatch, planner, "tune_problems"),
    )
    run(np.zeros((50, 20, 3), np.uint8))
    assert not searches and [it.candidate for it in run.plan.steps] == picks
