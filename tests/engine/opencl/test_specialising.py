"""With nothing tuned, an NVIDIA card gets kernels with their sizes compiled in."""

import numpy as np
import pytest

import convserve as cs
from convserve.engine.devices import default_cache_dir
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning.planner import Planner
from convserve.engine.tune.cache import TuningCache
from convserve.errors import DeviceFault
from convserve.model.pipeline import as_pipeline
from tests.support.opencl import CARD, open_opencl

WEIGHT = np.random.default_rng(0).standard_normal((64, 1, 3, 3))
LAYER = as_pipeline(cs.Conv2d(WEIGHT, padding=1, groups=64))


@pytest.fixture
def planner(monkeypatch):
    device = open_opencl(default_cache_dir(), **CARD)
    monkeypatch.setattr(device, "compile", lambda launches: None)
    return Planner(device, TuningCache())


def is_specialised(planner, batch, width, algorithm=None):
    graph = lower(LAYER, Signature.of_shapes(LAYER, [(batch, 64, 56, width)]))
    (step,) = planner.plan(graph, "off", algorithm).steps
    return step.candidate.variant.fixed


def test_only_a_models_first_few_sizes_are_specialised_at_any_batch(planner):
    found = [is_specialised(planner, 8, width) for width in range(40, 88, 8)]
    assert found == [True] * 4 + [False] * 2
    assert is_specialised(planner, 16, 40)


def test_a_pinned_algorithm_is_not(planner):
    assert not is_specialised(planner, 8, 40, "stencil")


def test_a_kernel_that_does_not_build_leaves_the_general_one(planner, monkeypatch):
    def build(launches):
        if not launches[0].options["SIZE_PARAMETERS"]:
            raise DeviceFault("the compiler gave up")

    monkeypatch.setattr(planner.device, "compile", build)
    assert not is_specialised(planner, 8, 40)
