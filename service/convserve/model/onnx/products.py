"""Import rules for matrix products and attention."""

from functools import partial, reduce

import numpy as np

from convserve.checks import Array
from convserve.errors import InvalidArgument
from convserve.model.onnx import arithmetic, integers, symbols
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.layers import CHANNELS_LAST, filters
from convserve.model.onnx.movement import index_range
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import described
from convserve.ops.conv import Conv2d
from convserve.ops.einsum import Einsum
from convserve.ops.matmul import MatMul
from convserve.ops.reduce import Reduce
from convserve.ops.repeat import Expand
from convserve.ops.softmax import Softmax


def _linear(op: Operator, x: Tensor, transposed: bool) -> Tensor:
    """The product with a constant matrix, as a 1x1 convolution."""

    def shaped(matrix: Array) -> Array:
        return (matrix if transposed else matrix.T)[:, :, None, None]

    layer = Conv2d(**filters(op, 1, shaped))
    if isinstance(x.shape[-1], int) and x.shape[-1] != layer.in_channels:
        raise InvalidArgument(
            f"its input is {described(x.shape)}; the weights take {layer.in_channels} columns."
        )
    if x.rank > 4:
        rows = op.graph.reshape(x, [x.shape[0], -1, x.shape[-1]])
        return op.graph.reshape(_linear(op, rows, transposed), [*x.shape[:-1], layer.out_channels])
    if len(x.stored) != 4 or x.axes[-1] != 1:
        x = op.graph.arrange(x, CHANNELS_LAST[x.rank], 4)
    return op.graph.apply(op.name, layer, x)


def _swapped(x: Tensor) -> Tensor:
    return x.transposed((*range(x.rank - 2), -1, -2)) if x.rank > 1 else x


def _times(op: Operator, a: Tensor, b: Tensor) -> Tensor:
    return op.graph.add(op.name, MatMul(), op.graph.plain(a), op.graph.plain(b))


def _product(op: Operator, x: Tensor, transposed: bool = False) -> Tensor:
    """With the node's second input."""
    if x.rank and len(op.value(1).shape) == 2 and op.is_constant(1) and not op.graph.varies(x):
        return _linear(op, x, transposed)
    return _times(op, x, _swapped(op.tensor(1)) if transposed else op.tensor(1))


def _gemm(op: Operator) -> Value:
    x = _swapped(op.tensor()) if op.attributes.get("transA") else op.tensor()
    y = _product(op, x, bool(op.attributes.get("transB")))
    alpha, beta = (np.array(op.attributes.get(name, 1), np.float32) for name in ("alpha", "beta"))
    if alpha != 1:
        y = arithmetic.binary(op, "multiply", y, alpha)
    if op.given(2) is None or not beta:
        return y
    bias = op.operand(2)
    bias = (
        arithmetic.binary(op, "multiply", bias, beta)
        if isinstance(bias, Tensor)
        else np.asarray(beta * bias)
    )
    return arithmetic.binary(op, "add", y, bias)


def _einsum(op: Operator) -> Value:
    operands = (op.graph.plain(op.tensor(index)) for index in range(len(op.inputs)))
    return op.graph.add(op.name, Einsum(op.attributes["equation"]), *operands)


def _heads(op: Operator, index: int, count: int | None = None) -> Tensor:
    """As [batch, heads, tokens, depth], with each head repeated up to `count`."""
    x, graph = op.tensor(index), op.graph
    if x.rank == 3:
        heads = op.attributes["kv_num_heads" if index else "q_num_heads"]
        x = graph.reshape(x, [*x.shape[:2], heads, -1]).transposed((0, 2, 1, 3))
    batch, heads, *rest = x.shape
    if count in (None, heads):
        return x
    wide = Expand((1, 1, symbols.calculate("divide", count or 0, heads), 1, 1))
    x = graph.add(op.name, wide, graph.reshape(x, [batch, heads, 1, *rest]))
    return graph.reshape(x, [batch, count or 0, *rest])


def _attention(op: Operator) -> Value:
    if any(op.given(index) is not None for index in range(4, len(op.inputs))):
        raise Unsupported("with a cache of keys and values")
    queries = _heads(op, 0)
    count, depth = queries.shape[1], queries.shape[-1]
    if not isinstance(count, int) or not isinstance(depth, int):
        raise Unsupported("with heads of a size that only a call gives")
    keys, values = _heads(op, 1, count), _heads(op, 2, count)
    scale = np.array(op.attributes.get("scale", depth**-0.5), np.float32)
    scores = arithmetic.binary(op, "multiply", _times(op, queries, _swapped(keys)), scale)
    masks = [] if op.given(3) is None else [integers.exact(op, 3)]
    if op.attributes.get("is_causal"):
        rows, columns = (index_range(op, it.shape[2]) for it in (queries, keys))
        masks.append(
            arithmetic.binary(op, "greater_equal", op.graph.reshape(rows, [-1, 1]), columns)
        )
    zero, never = op.graph.constant(op.name, np.zeros(())), np.array(-np.inf, np.float32)
    biases = [arithmetic.where(op, it, zero, never) if it.dtype == "bool" else it for it in masks]
    bias = reduce(partial(arithmetic.binary, op, "add"), biases) if biases else None
    scores = arithmetic.binary(op, "add", scores, bias) if bias else scores
    y = _times(op, op.graph.add(op.name, Softmax(), op.graph.plain(scores)), values)
    if bias and op.given(3) is not None:  # a query that may see no key gets zeros
        best = op.graph.apply(op.name, Reduce("max", bias.axes[-1:]), bias)
        y = arithmetic.where(op, arithmetic.binary(op, "not_equal", best, never), y, np.zeros(()))
    if op.tensor().rank == 4:
        return y
    return op.graph.reshape(y.transposed((0, 2, 1, 3)), [y.shape[0], y.shape[2], -1])


RULES: dict[str, Rule] = {
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda op: _product(op, op.tensor()),
}
