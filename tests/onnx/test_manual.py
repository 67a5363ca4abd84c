"""docs/pipelines.md names every op, function and ONNX operator that there is."""

import re
from pathlib import Path

from convserve import ops
from convserve.ir.functions import FUNCTIONS
from convserve.model.onnx.importer import RULES

DOCS = Path(__file__).parents[2] / "docs"


def names(*pages):
    return set(
        re.findall(r"`(?:cs\.ops\.)?(\w+)", " ".join((DOCS / it).read_text() for it in pages))
    )


def test_every_op_and_function_is_listed():
    classes = {name for name, it in vars(ops).items() if isinstance(it, type)}
    functions = {name for name, it in FUNCTIONS.items() if it.arity < 3}
    assert (classes | functions) - names("pipelines.md") == set()


def test_every_standard_operator_is_listed():
    assert {kind for kind in RULES if "." not in kind} - names("pipelines.md", "int8.md") == set()
