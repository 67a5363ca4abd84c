"""What is known of a result's shape when some of its inputs' lengths are left to the call."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import cast

from convserve.checks import Shape
from convserve.errors import InvalidArgument
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.symbols import product
from convserve.ops import (
    ArgMax,
    Binary,
    Concat,
    Conv2d,
    Conv3d,
    ConvTranspose2d,
    DepthToSpace,
    Einsum,
    Expand,
    Gather,
    GatherElements,
    GatherND,
    GlobalPool,
    GridSample,
    MatMul,
    Pad,
    Pool,
    Pool3d,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Split,
    Tile,
    TopK,
    Transpose,
    Where,
    sizes,
)
from convserve.ops.base import Op
from convserve.ops.sizes import Extent, Size

Lengths = tuple[int | Extent, ...]
Inferred = Sequence[Size | None]  # None: only a call will tell

_LONG = 2**20  # stands in for an open length while the others are worked out


def described(lengths: Inferred) -> str:
    return "[" + ", ".join(str(n) if isinstance(n, int) else "any" for n in lengths) + "]"


def infer(op: Op, *inputs: Lengths) -> Inferred:
    """Raises InvalidArgument for shapes that no call could make fit."""
    open_sizes = bool(sizes.measured_tensors(op))
    if not open_sizes and all(isinstance(n, int) for lengths in inputs for n in lengths):
        return op.output_shape(*cast(tuple[Shape, ...], inputs))
    first = inputs[0]
    match op:
        case Conv2d() | ConvTranspose2d():
            _check_channels(first, op.in_channels)
            spatial = _changed(op, (1, op.in_channels, *first[2:]), (2, 3))[2:]
            return first[0], op.out_channels, *spatial
        case Conv3d():
            _check_channels(first, channels := op.weight.shape[1] * op.groups)
            return (
                first[0],
                op.out_channels,
                *_changed(op, (1, channels, *first[2:]), (2, 3, 4))[2:],
            )
        case Resize() if op.size:
            return *first[:2], *((None, None) if op.keep_aspect else op.size)
        case Resize():  # a long stand-in would be too long once it is scaled
            return _changed(op, first, (2, 3), math.ceil(1 / min(op.scale)))
        case Pool() | Pool3d():
            return _changed(op, first, range(2, len(first)))
        case GlobalPool():
            return *first[:2], 1, 1
        case Slice():
            return _changed(op, first, op.axes)
        case Split():
            return _changed(op, first, (op.axis,))
        case Pad():
            padded = [axis for axis in range(len(first)) if op.before[axis] or op.after[axis]]
            return _changed(op, first, padded)
        case Transpose():
            return [first[axis] for axis in op.order]
        case Reshape():
            return reshaped(first, op.shape)
        case Concat():
            return _joined(inputs, op.axis)
        case Binary() | Where():
            return _broadcast(*inputs)
        case Expand():
            return _broadcast(first, op.shape)
        case Tile():
            return [product(pair) for pair in zip(first, op.repeats, strict=True)]
        case DepthToSpace():
            lengths = tuple(n if isinstance(n, int) else op.block**2 for n in first)
            changed = zip(first, op.output_shape(lengths), strict=True)
            return [first[0], *[it if isinstance(n, int) else None for n, it in changed][1:]]
        case Reduce():
            return [1 if axis in (op.axes or ()) else n for axis, n in enumerate(first)]
        case TopK() | ArgMax():
            return [getattr(op, "k", 1) if axis == op.axis else n for axis, n in enumerate(first)]
        case MatMul():
            a, b = inputs
            return *_broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]
        case Einsum():
            terms, output = op.labels(list(map(len, inputs)))
            given = list(zip("".join(terms), (n for it in inputs for n in it), strict=True))
            return [_broadcast(*([n] for it, n in given if it == label))[0] for label in output]
        case GatherElements():
            return inputs[1]
        case Gather():
            return *first[: op.axis], *inputs[1], *first[op.axis + 1 :]
        case GatherND():
            *places, depth = inputs[1]
            if not isinstance(depth, int):
                raise Unsupported("with indices of a depth that only a call gives")
            return *places, *first[op.batch_dims + depth :]
        case GridSample():
            return *first[:2], *inputs[1][1:-1]
    return first


def _check_channels(lengths: Lengths, channels: int) -> None:
    if isinstance(lengths[1], int) and lengths[1] != channels:
        raise InvalidArgument(
            f"input has {lengths[1]} channels, as [batch, channels, height, width] is "
            f"{described(lengths)}; the layer takes {channels}."
        )


def _changed(op: Op, lengths: Lengths, axes: Sequence[int], stand_in: int = _LONG) -> Inferred:
    """For an op that changes each of `axes` on its own, and no other."""
    result: list[Size | None] = [None if i in axes else n for i, n in enumerate(lengths)]
    if not sizes.measured_tensors(op):
        probed = op.output_shape(tuple(n if isinstance(n, int) else stand_in for n in lengths))
        for axis in axes:
            result[axis] = probed[axis] if isinstance(lengths[axis], int) else None
    return result


def reshaped(lengths: Lengths, wanted: Sequence[Size]) -> Inferred:
    """Fills in a -1 where the open lengths cancel."""
    given = [n for n in wanted if n != -1]
    have, taken = (Counter(n for n in it if not isinstance(n, int)) for it in (lengths, given))
    count, each = (product(n for n in it if isinstance(n, int)) for it in (lengths, given))
    assert isinstance(count, int) and isinstance(each, int)
    rest = None
    if taken <= have and each > 0 and count % each == 0:
        rest = product((count // each, *(have - taken).elements()))
    return [rest if n == -1 else n for n in wanted]


def _mismatch(inputs: Sequence[Sequence[Size]], fault: str) -> InvalidArgument:
    return InvalidArgument(f"shapes {' and '.join(map(described, inputs[:4]))} {fault}.")


def _joined(inputs: Sequence[Lengths], axis: int) -> Inferred:
    result: list[Size | None] = []
    for index, lengths in enumerate(zip(*inputs, strict=True)):
        known = [n for n in lengths if isinstance(n, int)]
        if index == axis:
            result.append(sum(known) if len(known) == len(lengths) else None)
        elif len(set(known)) > 1:
            raise _mismatch(inputs, f"differ on an axis other than {axis}")
        else:
            result.append(known[0] if known else lengths[0])
    return result


def _broadcast(*inputs: Sequence[Size]) -> Inferred:
    result: list[Size | None] = []
    rank = max(map(len, inputs))
    for lengths in zip(*([*[1] * (rank - len(it)), *it] for it in inputs), strict=True):
        longer = {n for n in lengths if n != 1}
        known = {n for n in longer if isinstance(n, int)}
        if len(known) > 1:
            raise _mismatch(inputs, "do not broadcast")
        result.append(next(iter(known or longer), 1) if known or len(longer) < 2 else None)
    return result
