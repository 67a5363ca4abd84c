"""Import rules for normalisations and softmaxes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from convserve.errors import invalid
from convserve.model.onnx import geometry, symbols
from convserve.model.onnx.arithmetic import activate, binary
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.layers import on_image
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.ops.normalize import Normalize
from convserve.ops.pool import Pool
from convserve.ops.rearrange import Pad
from convserve.ops.reduce import Reduce
from convserve.ops.softmax import LogSoftmax, Softmax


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


def _over(op: Operator, kind: str, axes: Sequence[int], epsilon: float) -> Tensor:
    x = op.tensor()
    stored = sorted(x.axes[axis] for axis in geometry.axes_of(axes, x.rank))
    return op.graph.apply(op.name, Normalize(kind, tuple(stored), epsilon=epsilon), x)


def _layer(kind: str, op: Operator) -> Value:
    x = op.tensor()
    axes = range(x.axis(op.attributes.get("axis", -1)), x.rank)
    y = binary(
        op, "multiply", _over(op, kind, axes, op.attributes.get("epsilon", 1e-5)), op.operand(1)
    )
    return y if op.given(2) is None else binary(op, "add", y, op.operand(2))


def _by_channel(kind: str, op: Operator) -> Value:
    x, groups = op.tensor(), op.attributes.get("num_groups", 1)
    layer = Normalize(kind, groups=groups, epsilon=op.attributes.get("epsilon", 1e-5))
    y = (
        on_image(op, layer, x)
        if x.rank in (3, 4)
        else op.graph.add(op.name, layer, op.graph.plain(x))
    )
    per_group = kind == "group" and op.opset < 21
    shape = y.shape
    if per_group:
        y = op.graph.reshape(y, [shape[0], groups, -1])
    for index, function, neutral in ((1, "multiply", 1), (2, "add", 0)):
        values, column = op.operand(index), [-1, *[1] * (y.rank - 2)]
        if isinstance(values, Tensor):
            y = binary(op, function, y, op.graph.reshape(values, column))
        elif (values != neutral).any():
            y = binary(op, function, y, values.reshape(column))
    return op.graph.reshape(y, shape) if per_group else y


def _lp(op: Operator) -> Value:
    return _over(op, f"l{op.attributes.get('p', 2)}", [op.attributes.get("axis", -1)], 0)


def _mean_variance(op: Operator) -> Value:
    """Its epsilon is added to the deviation, where Normalize adds one to the variance."""
    x, apply = op.tensor(), partial(op.graph.apply, op.name)
    axes = geometry.axes_of(op.attributes.get("axes", (0, 2, 3)), x.rank) or range(x.rank)

    def mean(of: Tensor) -> Tensor:
        return apply(Reduce("mean", tuple(of.axes[axis] for axis in axes)), of)

    centred = binary(op, "subtract", x, mean(x))
    deviation = activate(op, mean(binary(op, "multiply", centred, centred)), "sqrt")
    epsilon = np.array(op.attributes.get("epsilon", 1e-9), np.float32)
    return binary(op, "divide", centred, binary(op, "add", deviation, epsilon))


def _local_response(op: Operator) -> Value:
    """The mean of the neighbouring channels' squares is a pool along them."""
    x, size, graph = op.tensor(), op.attributes["size"], op.graph
    columns = graph.reshape(binary(op, "multiply", x, x), [x.shape[0], 1, x.shape[1], -1])
    padded = graph.add(op.name, Pad((0, 0, (size - 1) // 2, 0), (0, 0, size // 2, 0)), columns)
    y = graph.reshape(graph.add(op.name, Pool("average", (size, 1), stride=1), padded), x.shape)
    steps = ("multiply", "alpha", 1e-4), ("add", "bias", 1), ("power", "beta", 0.75)
    for function, name, default in steps:
        y = binary(op, function, y, np.array(op.attributes.get(name, default), np.float32))
    return binary(op, "divide", x, y)


def _softmax(kind: type[Softmax], op: Operator) -> Value:
    x = op.tensor()
    axis = x.axis(op.attributes.get("axis", -1 if op.opset >= 13 else 1))
    if op.opset >= 13 or all(length == 1 for length in x.shape[axis + 1 :]):
        return op.graph.apply(op.name, kind(x.axes[axis]), x)
    # Before opset 13 it runs over all the axes from `axis` on.
    rows = op.graph.reshape(x, [symbols.product(x.shape[:axis]), -1])
    return op.graph.reshape(op.graph.apply(op.name, kind(1), rows), x.shape)


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_normalisation,
    "GroupNormalization": partial(_by_channel, "group"),
    "InstanceNormalization": partial(_by_channel, "instance"),
    "LayerNormalization": partial(_layer, "layer"),
    "LogSoftmax": partial(_softmax, LogSoftmax),
    "LpNormalization": _lp,
    "LRN": _local_response,
    "MeanVarianceNormalization": _mean_variance,
    "RMSNormalization": partial(_layer, "rms"),
    "Softmax": partial(_softmax, Softmax),
}
