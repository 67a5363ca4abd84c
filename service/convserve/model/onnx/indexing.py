"""Import rules for operators that find or follow indices."""

from functools import partial

import numpy as np

from convserve.checks import MAX_INDEX
from convserve.model.onnx import arithmetic, integers
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.movement import index_range
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.ops.base import Op
from convserve.ops.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from convserve.ops.selection import NonMaxSuppression, NonZero
from convserve.ops.top_k import ArgMax, ArgMin, TopK

REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def _inputs(op: Operator, count: int) -> list[Tensor]:
    return [op.graph.plain(integers.exact(op, index)) for index in range(count)]


def _moving(op: Operator, layer: Op) -> Value:
    y = op.graph.add(op.name, layer, *_inputs(op, len(op.inputs)))
    return integers.marked([y], op.value(0))[0]


def _reduction(op: Operator) -> str | None:
    return REDUCTIONS[op.attributes.get("reduction", "none")]


def _scatter_elements(op: Operator) -> Value:
    return _moving(op, ScatterElements(_reduction(op), op.attributes.get("axis", 0)))


def _top_k(op: Operator) -> list[Value]:
    (x,), (k,) = _inputs(op, 1), op.sizes(1, "k")
    axis = x.axis(op.attributes.get("axis", -1))
    indices = op.graph.add(op.name, TopK(k, axis, bool(op.attributes.get("largest", 1))), x)
    values = op.graph.add(op.name, GatherElements(axis), x, indices)
    return [*integers.marked([values], op.value(0)), indices]


def _best(kind: type[ArgMax], op: Operator) -> Value:
    x = integers.exact(op)
    axis = x.axis(op.attributes.get("axis", 0))
    y = op.graph.apply(op.name, kind(x.axes[axis], bool(op.attributes.get("select_last_index"))), x)
    return (
        y
        if op.attributes.get("keepdims", 1)
        else y.transposed(i for i in range(x.rank) if i != axis)
    )


def _one_hot(op: Operator) -> Value:
    indices, (depth,), values = op.tensor(), op.numbers(1, "depth"), op.constant(2, "values")
    axis, count = op.attributes.get("axis", -1) % (indices.rank + 1), int(depth)
    indices = op.graph.reshape(
        integers.as_type(op, op.operand(0), "int64"),
        [*indices.shape[:axis], 1, *indices.shape[axis:]],
    )
    places = op.graph.plain(integers.as_type(op, index_range(op, count), "int64"))
    places = op.graph.reshape(places, [count, *[1] * (indices.rank - axis - 1)])
    from_end = arithmetic.binary(op, "subtract", places, np.array(count))
    hit = arithmetic.binary(
        op, "or", *(arithmetic.binary(op, "equal", indices, it) for it in (places, from_end))
    )
    y = arithmetic.where(op, hit, integers.as_type(op, values[1, ...]), values[0, ...])
    return integers.marked([y], values)[0]


def _non_zero(op: Operator) -> Value:
    (x,) = _inputs(op, 1)
    return op.graph.add(op.name, NonZero(), x, shape=[x.rank, None])


def _suppression(op: Operator) -> Value:
    layer = NonMaxSuppression(
        max(0, int(min(op.number(2, "limit", 0), MAX_INDEX))),
        op.number(3, "threshold", 0),
        next(iter(op.numbers(4, "threshold")), None),
        bool(op.attributes.get("center_point_box")),
    )
    return op.graph.add(op.name, layer, *_inputs(op, 2), shape=[None, 3])


RULES: dict[str, Rule] = {
    "ArgMax": partial(_best, ArgMax),
    "ArgMin": partial(_best, ArgMin),
    "GatherElements": lambda op: _moving(op, GatherElements(op.attributes.get("axis", 0))),
    "GatherND": lambda op: _moving(op, GatherND(op.attributes.get("batch_dims", 0))),
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda op: _moving(op, ScatterND(_reduction(op))),
    "TopK": _top_k,
}
