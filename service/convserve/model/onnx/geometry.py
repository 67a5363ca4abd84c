"""What a shape operator asks for, whether it is applied to a constant or to a tensor."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from convserve.errors import invalid
from convserve.model.onnx import symbols
from convserve.model.onnx.operator import Operator
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import described
from convserve.ops.sizes import Size

Lengths = Sequence[Size]


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    counted = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(set(counted)) < len(axes):
        raise invalid("axes", axes, f"different axes of a tensor that has {rank}")
    return counted


def _reshape(op: Operator, shape: Lengths) -> Lengths:
    wanted = op.sizes(1, "shape")
    copied = [axis for axis, n in enumerate(wanted) if n == 0]
    if copied and op.attributes.get("allowzero"):
        raise Unsupported("to an empty tensor")
    if wanted.count(-1) > 1 or max(copied, default=-1) >= len(shape):
        raise invalid("shape", described(wanted), f"one that fits {described(shape)}")
    return [shape[axis] if axis in copied else n for axis, n in enumerate(wanted)]


def _flatten(op: Operator, shape: Lengths) -> Lengths:
    axis = op.attributes.get("axis", 1)
    if axis != len(shape):
        (axis,) = axes_of([axis], len(shape))
    return symbols.product(shape[:axis]), symbols.product(shape[axis:])


def _squeeze(op: Operator, shape: Lengths) -> Lengths:
    # An open length is taken not to be 1: a pipeline's ranks are the same in every call.
    axes = axes_of(op.numbers(1, "axes"), len(shape)) or [i for i, n in enumerate(shape) if n == 1]
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in axes):
        raise invalid("axes", axes, f"axes of length 1 in {described(shape)}")
    return [n for axis, n in enumerate(shape) if axis not in axes]


def _unsqueeze(op: Operator, shape: Lengths) -> Lengths:
    given, lengths = op.numbers(1, "axes"), list(shape)
    for axis in sorted(axes_of(given, len(shape) + len(given))):
        lengths.insert(axis, 1)
    return lengths


NEW_SHAPES = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}


def permutation(op: Operator, rank: int) -> list[int]:
    order = list(op.attributes.get("perm", reversed(range(rank))))
    if sorted(order) != list(range(rank)):
        raise invalid("perm", order, f"each of {rank} axes once")
    return order


def slices(op: Operator, rank: int) -> list[tuple[Size, Size, int, int]]:
    """Start, end, axis and step."""
    starts, ends = op.sizes(1, "starts"), op.sizes(2, "ends")
    axes = axes_of(op.numbers(3, "axes") or range(len(starts)), rank)
    return list(zip(starts, ends, axes, op.numbers(4, "steps") or [1] * len(starts), strict=True))


def pieces(op: Operator, length: Size) -> list[tuple[Size, Size]]:
    """Where each of a Split's results starts and ends. Empty if they are to be equal."""
    lengths = op.sizes(1, "split")
    ends = list(accumulate([0, *lengths], partial(symbols.calculate, "add")))
    known = isinstance(length, int) and isinstance(ends[-1], int)
    if lengths and (len(lengths) != op.output_count or (known and ends[-1] != length)):
        expected = f"{op.output_count} lengths that add up to {described([length])[1:-1]}"
        raise invalid("split", described(lengths), expected)
    return list(pairwise(ends))
