"""Import rules for operators that work value by value, and the patterns that they form."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from convserve.checks import Array
from convserve.errors import invalid
from convserve.model.onnx import symbols
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.constant import Constant
from convserve.ops.conv import Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d
from convserve.ops.elementwise import Activation, Binary
from convserve.ops.softmax import Softmax

Operand = Tensor | Array

_GATES = {Activation("sigmoid"): "silu", Activation("hard_sigmoid"): "hard_swish"}


def _placed(array: Array, axes: Sequence[int], rank: int) -> Array:
    """With `rank` axes, of which `axes` are its own."""
    lifted = array.reshape(*array.shape, *[1] * (rank - array.ndim))
    return np.moveaxis(lifted, range(array.ndim), axes)


def _aligned(graph: Graph, operands: Sequence[Operand]) -> tuple[list[Operand], Sequence[int]]:
    """The operands stored alike, as the largest tensor is if it can be, and their axes."""
    rank = max(len(item.shape) for item in operands)
    views = [it for it in operands if isinstance(it, Tensor) and it.rank == rank]
    leader = max(views, key=lambda view: len(view.stored) == 4, default=None)
    axes, count = (leader.axes, len(leader.stored)) if leader else (range(rank), rank)
    aligned = [
        graph.arrange(item, axes[rank - item.rank :], count)
        if isinstance(item, Tensor)
        else _placed(item, axes[rank - item.ndim :], count)
        for item in operands
    ]
    return aligned, axes


def binary(op: Operator, kind: str, left: Operand, right: Operand) -> Tensor:
    if kind in ("add", "multiply") and not isinstance(left, Tensor):
        left, right = right, left
    (left, right), axes = _aligned(op.graph, (left, right))
    if isinstance(left, Tensor) and (short := _shortcut(op, kind, left, right)):
        return short.viewed(axes)
    tensors = (
        it if isinstance(it, Tensor) else op.graph.constant(op.name, it) for it in (left, right)
    )
    return op.graph.add(op.name, Binary(kind), *tensors).viewed(axes)


def _shortcut(op: Operator, kind: str, x: Tensor, other: Operand) -> Tensor | None:
    if isinstance(other, Tensor):
        return _gated(op, x, other) or _gated(op, other, x) if kind == "multiply" else None
    if kind == "prelu":
        leaky = other.size == 1
        return op.graph.add(op.name, Activation("leaky_relu", other.item()), x) if leaky else None
    if kind in ("add", "subtract"):
        return _folded(op.graph, x, shift=other if kind == "add" else -other)
    scale = other if kind == "multiply" else 1 / other
    if scale.size == 1 and math.isclose(scale.item(), 1 / 6, rel_tol=1e-6):
        return _hard(op, x) or _folded(op.graph, x, scale=scale)
    return _folded(op.graph, x, scale=scale)


def _gated(op: Operator, x: Tensor, gate: Tensor) -> Tensor | None:
    """x * sigmoid(x) and x * hard_sigmoid(x)."""
    made = op.graph.op_of(gate)
    if isinstance(made, Activation) and made in _GATES and op.graph.sources(gate)[0].node == x.node:
        return op.graph.add(op.name, Activation(_GATES[made]), x)
    return None


def _ramp_source(graph: Graph, y: Tensor) -> Tensor | None:
    """The x of y = relu6(x + 3)."""
    if graph.op_of(y) != Activation("relu6"):
        return None
    (total,) = graph.sources(y)
    if graph.op_of(total) != Binary("add"):
        return None
    x, shift = graph.sources(total)
    three = graph.op_of(shift)
    return x if isinstance(three, Constant) and three.value.ravel().tolist() == [3] else None


def _hard(op: Operator, y: Tensor) -> Tensor | None:
    """A sixth of relu6(x + 3), or of x * relu6(x + 3)."""
    if x := _ramp_source(op.graph, y):
        return op.graph.add(op.name, Activation("hard_sigmoid"), x)
    if op.graph.op_of(y) == Binary("multiply"):
        factors = op.graph.sources(y)
        for x, ramp in (factors, factors[::-1]):
            if _ramp_source(op.graph, ramp) == x:
                return op.graph.add(op.name, Activation("hard_swish"), x)
    return None


def _folded(
    graph: Graph, x: Tensor, scale: Array | None = None, shift: Array | None = None
) -> Tensor | None:
    """Puts a scale or shift of each channel into the layer before, if only this reads it."""
    layer, values = graph.op_of(x), shift if scale is None else scale
    assert values is not None
    if not isinstance(layer, Conv2d | ConvTranspose2d) or x.node in graph.shared:
        return None
    count = layer.out_channels
    if values.shape not in ((1, 1, 1, 1), (1, count, 1, 1)) or not np.isfinite(values).all():
        return None
    values = np.broadcast_to(values.ravel(), count)
    bias = np.zeros(count, np.float32) if layer.bias is None else layer.bias
    if scale is None:
        graph.rewrite(x, replace(layer, bias=bias + values))
    else:
        graph.rewrite(x, replace(layer, bias=bias * values, **_scaled_weights(layer, values)))
    return x


def _scaled_weights(layer: Conv2d | ConvTranspose2d, scale: Array) -> dict[str, Any]:
    if isinstance(layer, ConvTranspose2d):
        rows = np.repeat(scale.reshape(layer.groups, -1), layer.in_channels // layer.groups, 0)
        return {"weight": layer.weight * rows[:, :, None, None]}
    if layer.weight_scale is not None:
        return {"weight_scale": layer.weight_scale * scale}
    return {"weight": layer.weight * scale[:, None, None, None]}


def _binary(kind: str, op: Operator) -> Value:
    operands = [op.operand(index) for index in range(len(op.inputs))]
    return reduce(partial(binary, op, kind), operands)


def _batch_normalisation(op: Operator) -> Value:
    x = op.tensor()
    gain, shift, mean, variance = (op.constant(i, "statistics") for i in range(1, 5))
    channels = x.shape[x.axis(1)]
    for values in (gain, shift, mean, variance):
        if values.shape != (channels if isinstance(channels, int) else gain.size,):
            raise invalid("the statistics' shape", values.shape, "one value for each channel")
    scale = gain / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
    shape = -1, *[1] * (x.rank - 2)
    scaled = binary(op, "multiply", x, scale.reshape(shape))
    return binary(op, "add", scaled, (shift - mean * scale).reshape(shape))


def _activate(op: Operator, kind: str, *parameters: float) -> Value:
    return op.graph.apply(op.name, Activation(kind, *parameters), op.tensor())


def _clip(op: Operator, low: float, high: float) -> Value:
    if low == 0 and high in (6, math.inf):
        return _activate(op, "relu6" if high == 6 else "relu")
    return _activate(op, "clip", min(low, high), high)


def _bound(op: Operator) -> Value:
    """Max or Min of a tensor and one number."""
    if len(op.inputs) == 2 and not isinstance(op.operand(0), Tensor):
        op = replace(op, inputs=op.inputs[::-1])
    bound = op.operand(len(op.inputs) - 1)
    single = not isinstance(bound, Tensor) and bound.size == 1
    if len(op.inputs) != 2 or not single or len(bound.shape) > len(op.operand(0).shape):
        raise Unsupported("of anything but a tensor and one number")
    limit = op.number(1, "bound", 0)
    return _clip(op, limit, math.inf) if op.kind == "Max" else _clip(op, -math.inf, limit)


def _square(op: Operator) -> Value:
    x, power = op.tensor(), op.constant(1, "exponent")
    if power.ravel().tolist() != [2] or power.ndim > x.rank:
        raise Unsupported("with an exponent other than 2")
    return binary(op, "multiply", x, x)


def _hard_sigmoid(op: Operator) -> Value:
    alpha = op.attributes.get("alpha", 0.2)
    # Some exporters write a sixth with six digits.
    alpha = 1 / 6 if math.isclose(alpha, 1 / 6, rel_tol=3e-6) else alpha
    return _activate(op, "hard_sigmoid", alpha, op.attributes.get("beta", 0.5))


def _softmax(op: Operator) -> Value:
    x = op.tensor()
    axis = x.axis(op.attributes.get("axis", -1 if op.opset >= 13 else 1))
    if op.opset >= 13 or all(length == 1 for length in x.shape[axis + 1 :]):
        return op.graph.apply(op.name, Softmax(x.axes[axis]), x)
    # Before opset 13 it runs over all the axes from `axis` on.
    rows = op.graph.reshape(x, [symbols.product(x.shape[:axis]), -1])
    return op.graph.reshape(op.graph.apply(op.name, Softmax(1), rows), x.shape)


RULES: dict[str, Rule] = {
    "Add": partial(_binary, "add"),
    "BatchNormalization": _batch_normalisation,
    "Clip": lambda op: _clip(op, op.number(1, "min", -math.inf), op.number(2, "max", math.inf)),
    "Div": partial(_binary, "divide"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda op: _activate(op, "hard_swish"),
    "LeakyRelu": lambda op: _activate(op, "leaky_relu", op.attributes.get("alpha", 0.01)),
    "Max": _bound,
    "Min": _bound,
    "Mul": partial(_binary, "multiply"),
    "Neg": lambda op: binary(op, "multiply", op.tensor(), np.array(-1, np.float32)),
    "Pow": _square,
    "PRelu": partial(_binary, "prelu"),
    "Relu": lambda op: _activate(op, "relu"),
    "Sigmoid": lambda op: _activate(op, "sigmoid"),
    "Softmax": _softmax,
    "Sub": partial(_binary, "subtract"),
    "Sum": partial(_binary, "add"),
    "Swish": lambda op: _activate(op, "silu"),
}
