"""Damaged models give only our own errors, at import and when they run.

For a longer run: CONVSERVE_FUZZ_ROUNDS=20000 CONVSERVE_FUZZ_SEED=1 pytest tests/onnx/test_fuzz.py
"""

import math
import os
import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import convserve as cs
from convserve.model.description import describe, rebuild
from convserve.model.onnx import folding, importer
from tests.onnx.test_operators import CASES, model_of
from tests.support.onnx_models import FIXTURES, normal

ROUNDS = int(os.environ.get("CONVSERVE_FUZZ_ROUNDS", "1500"))
SEED = os.environ.get("CONVSERVE_FUZZ_SEED", "0")

OPERATORS = sorted({*importer.RULES, *folding.RULES, "Constant", "Erf", ""})
WHOLES = [*range(-3, 6), *range(4), 7, 255, 2**16, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.3, 0.5, 1.0, 2.0, 1e-40, 1e9, 3e38, math.inf, -math.inf, math.nan]
WORDS = ["", "SAME_UPPER", "SAME_LOWER", "VALID", "linear", "reflect", "wrap", "edge", "ceil", "\0"]
MOST_VALUES = 100_000  # in a model that is run


def originals():
    for shape, body, _, opset, constants in (case.values for case in CASES):
        for declared in (shape, "nchw"[: len(shape)]):
            yield model_of(declared, body, opset, **constants), shape
    yield onnx.load(FIXTURES / "signal-torchscript-dynamic.onnx"), (1, 3, 50)
    yield onnx.load(FIXTURES / "unet-torchscript-dynamic.onnx"), (1, 3, 9, 10)


def some_array(rng):
    shape = [rng.choice([0, 1, 1, 2, 3, 4, 8]) for _ in range(rng.choice([0, 1, 1, 1, 2, 4]))]
    pool, dtype = rng.choice([(WHOLES, np.int64), (REALS, np.float32), (range(5), np.int8)])
    return np.array(rng.choices(pool, k=math.prod(shape)), dtype).reshape(shape)


def set_attribute(model, rng):
    node = rng.choice(model.graph.node)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    name = rng.choice([*sorted(known), "axes"])
    values = {
        "INT": rng.choice(WHOLES),
        "INTS": rng.choices(WHOLES, k=rng.choice([1, 2, 2, 4, 4, 7])),
        "FLOAT": rng.choice(REALS),
        "STRING": rng.choice(WORDS),
        "TENSOR": numpy_helper.from_array(some_array(rng)),
    }
    fitting = values.get(known[name].type.name) if name in known and rng.random() < 0.9 else None
    value = rng.choice(list(values.values())) if fitting is None else fitting
    kept = [it for it in node.attribute if it.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def rewire(model, rng):
    graph, node = model.graph, rng.choice(model.graph.node)
    names = [it.name for it in (*graph.input, *graph.initializer)]
    names += [name for other in graph.node for name in other.output]
    ports = node.input if rng.random() < 0.9 else node.output
    where = rng.randrange(len(ports) + 1)
    ports[where : where + rng.choice([0, 1, 1, 1])] = rng.choices([*names, ""], k=rng.randrange(2))


def change_operator(model, rng):
    rng.choice(model.graph.node).op_type = rng.choice(OPERATORS)


def change_constant(model, rng):
    held = [it.t for node in model.graph.node for it in node.attribute if it.HasField("t")]
    tensor = rng.choice([*model.graph.initializer, *held] or [onnx.TensorProto()])
    match rng.randrange(6):
        case 0:
            tensor.data_type = rng.randrange(30)
        case 1:
            tensor.dims[rng.randrange(len(tensor.dims) + 1) :] = [rng.choice(WHOLES)]
        case 2:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key=rng.choice(["location", "offset"]), value="model.onnx")
        case 3:
            tensor.CopyFrom(numpy_helper.from_array(some_array(rng), tensor.name))
        case _:
            start = 8 * rng.randrange(len(tensor.raw_data) // 8 + 1)
            word = rng.choice(WHOLES).to_bytes(8, "little", signed=True)
            data = tensor.raw_data
            tensor.raw_data = (data[:start] + word + data[start + 8 :])[: len(data)]


def change_declarations(model, rng):
    declared = model.graph.input[0].type.tensor_type
    match rng.randrange(4):
        case 0:
            model.opset_import[0].version = rng.randrange(35)
        case 1:
            declared.elem_type = rng.randrange(20)
        case 2:
            del declared.shape.dim[rng.randrange(4) :]
        case 3:
            rng.choice([*declared.shape.dim] or [declared.shape.dim.add()]).dim_value = rng.choice(
                WHOLES
            )


MUTATIONS = [*[set_attribute, change_constant] * 2, rewire, change_operator, change_declarations]


def damaged(original, rng):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    if rng.random() < 0.85:
        for mutate in rng.choices(MUTATIONS, k=rng.choice([1, 1, 2, 3])):
            mutate(model, rng)
        return model.SerializeToString()
    content = bytearray(model.SerializeToString())
    content[rng.randrange(min(len(content), rng.choice([150, 10**6])))] = rng.randrange(256)
    return bytes(content)


def attempt(path, shape):
    """How far the model got."""
    stage = "refused"
    try:
        pipeline = cs.from_onnx(path)
        stage = "imported"
        shapes = rebuild(*describe(pipeline)).shapes({it.name: shape for it in pipeline.inputs})
        if sum(map(math.prod, shapes.values())) < MOST_VALUES:
            cs.prepare(pipeline, threads=1, tune="off")(normal(*shape))
            stage = "ran"
    except cs.Error as error:
        assert error.code.name in ("INVALID_ARGUMENT", "UNIMPLEMENTED", "RESOURCE_EXHAUSTED")
        assert len(str(error)) < 4000
    return stage


@pytest.mark.timeout(0 if ROUNDS > 1500 else 300)
def test_damaged_models_give_only_clean_errors(tmp_path):
    models, outcomes, path = list(originals()), Counter(), tmp_path / "model.onnx"
    for number in range(ROUNDS):
        rng = random.Random(f"{SEED}/{number}")
        model, shape = rng.choice(models)
        path.write_bytes(damaged(model, rng))
        try:
            outcomes[attempt(path, shape)] += 1
        except Exception as error:
            error.add_note(f"in round {number} of seed {SEED}; the model is {path}")
            raise
    assert min(outcomes["refused"], outcomes["ran"]) > ROUNDS / 20, outcomes
