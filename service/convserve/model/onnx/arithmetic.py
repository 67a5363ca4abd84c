"""Elementwise nodes in a graph of views, and the patterns that fold into earlier nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convserve.checks import Array
from convserve.model.onnx import integers
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.operator import Operator
from convserve.ops.constant import Constant
from convserve.ops.conv import Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d
from convserve.ops.elementwise import Activation, Binary, Where
from convserve.ops.volumes import Conv3d

Operand = Tensor | Array

_GATES = {Activation("sigmoid"): "silu", Activation("hard_sigmoid"): "hard_swish"}


def _placed(array: Array, axes: Sequence[int], rank: int) -> Array:
    """With `rank` axes, of which `axes` are its own."""
    lifted = array.reshape((*array.shape, *[1] * (rank - array.ndim)))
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
    """Of real numbers, unless the left operand has an exact type."""
    dtype = (
        integers.pipeline_type(left) if isinstance(left, Tensor) and not left.whole else "float32"
    )
    if kind in ("add", "multiply") and not isinstance(left, Tensor):
        left, right = right, left
    (left, right), axes = _aligned(op.graph, (left, right))
    foldable = dtype == "float32" and kind in ("add", "subtract", "multiply", "divide", "prelu")
    if foldable and isinstance(left, Tensor) and (short := _shortcut(op, kind, left, right)):
        return short.viewed(axes)
    tensors = (integers.as_type(op, it, dtype) for it in (left, right))
    return op.graph.add(op.name, Binary(kind), *tensors).viewed(axes)


def where(op: Operator, condition: Tensor, yes: Tensor, no: Operand) -> Tensor:
    aligned, axes = _aligned(op.graph, (condition, yes, no))
    tensors = map(partial(integers.as_type, op), aligned, ("bool", yes.dtype, yes.dtype))
    return op.graph.add(op.name, Where(), *tensors).viewed(axes)


def activate(op: Operator, x: Tensor, kind: str, *parameters: float) -> Tensor:
    return op.graph.apply(op.name, Activation(kind, *parameters), x)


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
    if not isinstance(layer, Conv2d | Conv3d | ConvTranspose2d) or x.node in graph.shared:
        return None
    count, pixel = layer.out_channels, [1] * (layer.weight.ndim - 2)
    if values.shape not in ((1, 1, *pixel), (1, count, *pixel)) or not np.isfinite(values).all():
        return None
    values = np.broadcast_to(values.ravel(), count)
    bias = np.zeros(count, np.float32) if layer.bias is None else layer.bias
    if scale is None:
        graph.rewrite(x, replace(layer, bias=bias + values))
    else:
        graph.rewrite(x, replace(layer, bias=bias * values, **_scaled_weights(layer, values)))
    return x


def _scaled_weights(layer: Conv2d | Conv3d | ConvTranspose2d, scale: Array) -> dict[str, Any]:
    if layer.weight_scale is not None:
        return {"weight_scale": layer.weight_scale * scale}
    if isinstance(layer, Conv3d):
        return {"weight": layer.weight * scale.reshape(-1, 1, 1, 1, 1)}
    if isinstance(layer, ConvTranspose2d):
        rows = np.repeat(scale.reshape(layer.groups, -1), layer.in_channels // layer.groups, 0)
        return {"weight": layer.weight * rows[:, :, None, None]}
    return {"weight": layer.weight * scale[:, None, None, None]}
