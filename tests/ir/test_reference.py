"""The reference itself, against the definition written as loops."""

from itertools import product

import pytest

from convserve.ir import reference
from tests.support.cases import GROUPINGS, random_problem


def padded_index(index, size, mode):
    if 0 <= index < size:
        return index
    return {
        "zeros": None,
        "reflect": -index if index < 0 else 2 * (size - 1) - index,
        "replicate": 0 if index < 0 else size - 1,
        "circular": index % size,
    }[mode]


def one_output(problem, x, weight, where):
    image, output, *position = where
    per_group = weight.shape[1]
    first = output // (len(weight) // problem.groups) * per_group
    total = 0.0
    for tap in product(*map(range, problem.kernel)):
        row, column = (
            padded_index(
                position[i] * problem.stride[i] + tap[i] * problem.dilation[i] - problem.pads[i],
                x.shape[2 + i],
                problem.padding_mode,
            )
            for i in (0, 1)
        )
        if row is not None and column is not None:
            pixel = x[image, first : first + per_group, row, column].astype(float)
            total += pixel @ weight[output, :, tap[0], tap[1]]
    return total


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_convolution_follows_the_definition(grouping):
    for seed in range(12):
        problem = random_problem("any", grouping, seed)
        reads, (weight, bias) = problem.sample_reads(), problem.sample_constants()
        y = reference.solve(problem, reads, [weight, bias])
        for where in product(*[(0, length - 1) for length in y.shape]):
            total = one_output(problem, reads[0], weight, where) + float(bias[where[1]])
            total += float(reads[1][where]) if problem.residual else 0
            assert y[where] == pytest.approx(problem.activation(total), 1e-9)
