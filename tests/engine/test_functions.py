"""Every row of the table of elementwise functions, on every device, against NumPy."""

from itertools import product

import numpy as np
import pytest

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
