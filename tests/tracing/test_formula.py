"""A formula gives what its function would, or nothing."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pytest

from convserve.tracing.formula import formula_of
from convserve.tracing.numbers import opaque

STEPS = [
    lambda a, b, k: a + k,
    lambda a, b, k: k - a,
    lambda a, b, k: a - b,
    lambda a, b, k: a * k,
    lambda a, b, k: a * b % 1000,
    lambda a, b, k: a // (k or 1),
    lambda a, b, k: -(-a // (abs(k) + 1)),
    lambda a, b, k: a // b if b else k,
    lambda a, b, k: min(a, b) if k > 0 else max(a, k),
    lambda a, b, k: round(a / 7 + k),
]


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Box:
    content: object
    label: object = "fixed"


def test_random_arithmetic_agrees_wherever_the_guards_hold():
    chance, answered = random.Random(0), 0
    for length in [8] * 300 + [400] * 3:
        program = [
            (chance.choice(STEPS), *(chance.randrange(at + 2) for _ in "ab"), chance.randint(-4, 4))
            for at in range(length)
        ]

        def function(lengths, program=program):
            values = list(lengths)
            for step, a, b, k in program:
                values.append(step(values[a], values[b], k))
            return values

        formula = formula_of(function, (12, 30))
        assert formula((12, 30)) == function((12, 30))
        for lengths in ((chance.randint(1, 40), chance.randint(1, 40)) for _ in range(10)):
            assert formula(lengths) in (None, function(lengths))
            answered += formula(lengths) is not None
    assert answered > 1500


def test_it_rebuilds_what_holds_a_length_and_shares_the_rest():
    shared = [1, 2]

    def function(lengths):
        (n,) = lengths
        return Pair({"{n}": Box((n, shared))}, [f"100% of {n + 1}", *opaque(math.frexp)(n)])

    made = formula_of(function, (3,))((16,))
    assert made == function((16,)) and made.left["{n}"].content[1] is shared


def test_a_cache_hides_no_branch_from_a_later_trace():
    halved = lru_cache(lambda n: n // 2 if n > 9 else n)
    for _ in range(2):
        formula = formula_of(lambda lengths: halved(lengths[0]), (20,))
        assert (formula((30,)), formula((4,))) == (15, None)


@pytest.mark.parametrize(
    "function",
    [range, int, float, np.zeros, np.asarray, lambda n: 2**n, lambda n: Box(n, lambda: n)],
)
def test_what_would_read_a_length_unrecorded_has_no_formula(function):
    assert formula_of(lambda lengths: function(lengths[0]), (3,)) is None
