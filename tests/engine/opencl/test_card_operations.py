"""Attention and concatenation as a discrete card runs them."""

import numpy as np
import pytest

import convserve as cs
from convserve.engine.backend.candidates import candidates
from convserve.engine.check import selftest
from convserve.engine.check.bench import CandidateBench
from convserve.engine.devices import default_cache_dir
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.opencl.large import CARD_ALGORITHMS
from convserve.ir import problems
from convserve.ir.access import Access
from convserve.ir.tensors import Form, Tensor
from tests.support.opencl import CARD, open_opencl, stand_in


@pytest.fixture(scope="module")
def card():
    return open_opencl(default_cache_dir(), **CARD)


@pytest.mark.parametrize(
    ("rows", "keys", "form", "masked"),
    [(131, 77, Form(), False), (35, 5, Form("nhwc", "float16"), True)],
)
def test_attention(card, rows, keys, form, masked):
    shapes = [(2, 3, rows, 6), (2, 3, 6, keys), (2, 3, keys, 9)] + masked * [(2, 3, rows, keys)]
    problem = problems.Attention(
        reads=tuple(Tensor(shape, form) for shape in shapes),
        writes=Tensor((2, 3, rows, 9)),
        views=tuple(map(Access.whole, shapes)),
        scale=2.0,
    )
    reads = problem.sample_reads()
    if masked:
        reads[3][..., :3] = -np.inf
        reads[0][1, 2, 7, 0] = np.nan
    bench, found = (
        CandidateBench(card, problem, reads=reads),
        candidates(card, problem, "tiled_attention"),
    )
    assert len(found) == 3
    for candidate in found:
        assert bench.check(candidate).passed, candidate


@pytest.mark.parametrize(
    ("channels", "taken"), [((8, 24, 16), True), ((4, 12), True), ((4, 6), False)]
)
def test_channels_are_joined_in_one_launch_where_they_are_aligned(card, channels, taken):
    names = [f"x{at}" for at in range(len(channels))]
    model = cs.Pipeline(names, [cs.Node("y", cs.ops.Concat(), names)], ["y"])
    (task,) = lower(model, Signature.of_shapes(model, [(2, n, 5, 7) for n in channels])).tasks
    problem = task.problem.in_forms(*[Form("nhwc", "float16")] * 2)
    found = candidates(card, problem, "join_channels")
    assert bool(found) == taken
    for candidate in found:
        assert CandidateBench(card, problem).check(candidate).passed


def test_the_selftest_reaches_every_algorithm_of_a_card():
    device, cases = stand_in("hopper"), selftest.cases().values()
    for algorithm in CARD_ALGORITHMS:
        assert any(selftest.in_best_forms(device, algorithm, it) for it in cases), algorithm.name
