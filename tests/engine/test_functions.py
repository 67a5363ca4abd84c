"""Every row of the table of elementwise functions, on every device, against NumPy."""

from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr

import convserve as cs
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.ir import reference
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems import Elementwise
from convserve.ir.problems.elementwise import Instruction
from convserve.ir.tensors import Form, Tensor

REALS = [0, 1e-20, 1e-3, 0.3, 0.5, 1, 1.5, 2.5, 3, 5.9, 11, 40, 87, 1e4, 3e9]
INTEGERS = [0, 1, 2, 3, 7, 40, 2**31 + 5, 2**53 + 1]


def computed_and_expected(device, name, values, dtype):
    function = FUNCTIONS[name]
    values = [0, 1] if function.domain == "logic" else [*values, *(-it for it in values)]
    columns = np.array(list(product(values, repeat=min(function.arity, 2))), dtype).T
    reads = [*columns, columns[0][::-1]][: function.arity]
    tensor = Tensor(reads[0].shape, Form(dtype=dtype))
    parameters = (-0.75, 2.0)[: len(function.parameters)]
    problem = Elementwise(
        reads=(tensor,) * len(reads),
        writes=tensor,
        chain=(Instruction(name, tuple(range(len(reads))), *parameters),),
        integer=dtype == "int64",
    )
    bench = CandidateBench(device, problem, reads=reads)
    bench.run(candidates(device, problem)[0])
    return bench.output, reference.solve(problem, reads)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_real_numbers(device, name):
    got, expected = computed_and_expected(device, name, [*REALS, np.nan], "float32")
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(got, expected.astype(np.float32), rtol=3e-6, atol=3e-7)


@pytest.mark.parametrize("name", [name for name, it in FUNCTIONS.items() if it.domain != "real"])
def test_on_integers(device, name):
    np.testing.assert_array_equal(*computed_and_expected(device, name, INTEGERS, "int64"))


def test_gelus_polynomial_holds_between_the_samples(device):
    got, expected = computed_and_expected(device, "gelu", np.linspace(0, 9, 5000), "float32")
    np.testing.assert_allclose(got, expected, rtol=2e-7, atol=3e-7)


@pytest.mark.parametrize("shape", [(1, 3, 1, 1001), (1, 21, 13, 5), (1, 107, 7, 3)])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_gelu_is_as_near_over_its_whole_range_as_at_the_samples(shape, layout):
    """After a convolution, which hands it blocks of many shapes."""
    x = np.random.default_rng(0).uniform(-9, 9, shape).astype(np.float32)
    x = np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if layout == "nhwc" else x
    same = cs.Conv2d(np.eye(shape[1])[:, :, None, None])
    nodes = [cs.Node("same", same, "x"), cs.Node("y", cs.ops.Activation("gelu"), "same")]
    got = cs.prepare(cs.Pipeline("x", nodes, "y"))(x, layout=layout)
    np.testing.assert_allclose(got, x * ndtr(x.astype(float)), rtol=2e-7, atol=3e-7)
