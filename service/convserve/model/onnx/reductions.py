"""Import rules for reductions and running sums."""

from collections.abc import Sequence
from functools import partial

from convserve.model.onnx import arithmetic, geometry, integers, symbols
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.pool import GlobalPool
from convserve.ops.rearrange import Pad, Slice
from convserve.ops.reduce import Reduce

_POOLS = {"mean": "average", "max": "max"}


def _pooled(op: Operator, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with length 1."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    if len(kept) <= 2 and len(axes) <= 2:
        places = dict(zip(sorted(kept, key=x.axes.__getitem__), (0, 1), strict=False))
        places |= dict(zip(sorted(axes, key=x.axes.__getitem__)[::-1], (3, 2), strict=False))
        image = op.graph.arrange(x, [places[axis] for axis in range(x.rank)], 4)
        return op.graph.apply(op.name, GlobalPool(kind), image)
    count = symbols.product(x.shape[axis] for axis in kept)
    rows = op.graph.reshape(x.transposed([*kept, *axes]), [1, count, 1, -1])
    pooled = op.graph.add(op.name, GlobalPool(kind), rows)
    return op.graph.reshape(pooled, [1 if i in axes else n for i, n in enumerate(x.shape)])


def _reduced(op: Operator, kind: str, axes: Sequence[int]) -> Tensor:
    x = integers.exact(op)
    own = integers.onnx_type(op.value(0))
    if own == "float32" and kind in _POOLS and not op.graph.varies(x):
        return _pooled(op, _POOLS[kind], x, axes)
    if own in integers.NARROW and kind not in ("max", "min"):
        raise Unsupported(f"of {own}")
    real = (
        integers.as_type(op, x, "float32")
        if kind in ("mean", "l2", "log_sum", "log_sum_exp")
        else x
    )
    y = op.graph.apply(op.name, Reduce(kind, tuple(x.axes[axis] for axis in axes)), real)
    return integers.as_type(op, y, x.dtype)


def _global_pool(kind: str, op: Operator) -> Value:
    return _reduced(op, kind, range(2, len(op.value(0).shape)))


def _reduce(kind: str, op: Operator) -> Value:
    rank = len(op.value(0).shape)
    axes = geometry.axes_of(op.numbers(1, "axes"), rank)
    if not axes and not op.attributes.get("noop_with_empty_axes"):
        axes = list(range(rank))
    elif not axes and kind in _POOLS:
        return op.tensor()
    y = _reduced(op, kind, axes)
    kept = (axis for axis in range(rank) if axis not in axes)
    return integers.marked(
        [y if op.attributes.get("keepdims", 1) else y.transposed(kept)], op.value(0)
    )[0]


def _running_sum(op: Operator) -> Value:
    """Each step adds the tensor to itself, shifted twice as far as in the step before."""
    x, (given,) = integers.exact(op), op.numbers(1, "axis")
    axis, length = x.axes[x.axis(given)], x.shape[given]
    if not isinstance(length, int):
        raise Unsupported("along an axis of a length that only a call gives")

    def shifted(y: Tensor, by: int) -> Tensor:
        none, counts = (0,) * len(y.stored), tuple(by * (at == axis) for at in range(len(y.stored)))
        before, after, start = (
            (none, counts, by) if op.attributes.get("reverse") else (counts, none, 0)
        )
        padded = op.graph.apply(op.name, Pad(before, after), y)
        return op.graph.apply(op.name, Slice((start,), (start + length,), (axis,)), padded)

    x = shifted(x, 1) if op.attributes.get("exclusive") else x
    for step in range((length - 1).bit_length()):
        x = arithmetic.binary(op, "add", x, shifted(x, 2**step))
    return x


_REDUCTIONS = {
    "L1": "l1",
    "L2": "l2",
    "LogSum": "log_sum",
    "LogSumExp": "log_sum_exp",
    "Max": "max",
    "Mean": "mean",
    "Min": "min",
    "Prod": "product",
    "Sum": "sum",
    "SumSquare": "sum_square",
}
RULES: dict[str, Rule] = {
    **{f"Reduce{name}": partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    "CumSum": _running_sum,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
}
