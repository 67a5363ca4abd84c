"""Import rules for operators that move a tensor's values, or make a tensor of a call's size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convserve.checks import MAX_INDEX
from convserve.errors import invalid
from convserve.model.onnx import arithmetic, folding, geometry, integers, symbols
from convserve.model.onnx.graph import Padded, Tensor
from convserve.model.onnx.operator import Operator, Pieces, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import described
from convserve.model.pipeline import MAX_NODE_INPUTS
from convserve.ops.depth_to_space import DepthToSpace, SpaceToDepth
from convserve.ops.indexing import Gather
from convserve.ops.rearrange import Concat, Pad, Slice, Split
from convserve.ops.repeat import Expand, Tile
from convserve.ops.sizes import Size

MAX_RANGE = 16384  # a Range of a call's size is cut from a table this long
PAD_MODES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _identity(op: Operator) -> Value:
    value = op.given(0)
    return op.value(0) if value is None else value


def _dropout(op: Operator) -> Value:
    if any(op.numbers(2, "training_mode")):
        raise Unsupported("in training mode")
    return op.value(0)


def _shape(op: Operator) -> Value:
    lengths = op.value(0).shape[op.attributes.get("start") : op.attributes.get("end")]
    return symbols.settle(np.array(lengths, object))


def _size(op: Operator) -> Value:
    return symbols.settle(np.array(symbols.product(op.value(0).shape), object))


def _reshape(op: Operator) -> Value:
    x = op.tensor()
    return op.graph.reshape(x, geometry.NEW_SHAPES[op.kind](op, x.shape))


def _transpose(op: Operator) -> Value:
    x = op.tensor()
    return x.transposed(geometry.permutation(op, x.rank))


def _join(op: Operator, parts: Sequence[Tensor], axis: int) -> Tensor:
    first = max(parts, key=lambda part: len(part.stored) == 4)
    if any(part.rank != first.rank for part in parts):
        given = [described(part.shape) for part in parts]
        raise invalid("the inputs' shapes", given, "the same number of axes")
    if len(parts) == 1:
        return first
    arranged = [op.graph.arrange(part, first.axes, len(first.stored)) for part in parts]
    return op.graph.apply(op.name, Concat(first.axes[first.axis(axis)]), *arranged)


def _concat(op: Operator) -> Value:
    given = [op.operand(index) for index in range(len(op.inputs)) if 0 not in op.value(index).shape]
    dtypes = (it.dtype for it in given if isinstance(it, Tensor) and it.dtype != "float32")
    dtype = next(dtypes, "float32")
    parts = [integers.as_type(op, it, dtype) for it in given]
    return _join(op, parts, op.attributes["axis"])


def _cut(op: Operator, x: Tensor, *bounds: tuple[Size, Size, int, int]) -> Tensor:
    """Each of `bounds` is a start, an end, an axis and a step."""
    starts, ends, axes, steps = zip(*bounds, strict=True)
    stored = tuple(x.axes[axis] for axis in axes)
    steps = tuple(max(-MAX_INDEX, min(step, MAX_INDEX)) for step in steps)
    return op.graph.apply(op.name, Slice(starts, ends, stored, steps), x)


def _slice(op: Operator) -> Value:
    x = op.tensor()
    return _cut(op, x, *geometry.slices(op, x.rank))


def _split(op: Operator) -> list[Value]:
    x = op.tensor()
    axis = x.axis(op.attributes.get("axis", 0))
    if pieces := geometry.pieces(op, x.shape[axis]):
        return [_cut(op, x, (start, end, axis, 1)) for start, end in pieces]
    parts = (Split(op.output_count, index, x.axes[axis]) for index in range(op.output_count))
    return [op.graph.apply(op.name, part, x) for part in parts]


def _split_to_sequence(op: Operator) -> Value:
    """How PyTorch writes `split` when told not to optimise."""
    x, split = op.tensor(), op.given(1)
    axis = x.axis(op.attributes.get("axis", 0))
    length = x.shape[axis]
    if isinstance(split, np.ndarray) and split.ndim == 1:
        pieces = geometry.pieces(replace(op, output_count=len(split)), length)
    elif split is not None and isinstance(length, int):
        (each,) = op.numbers(1, "split")
        starts = range(0, length, each)[: MAX_NODE_INPUTS + 1]
        pieces = [(start, start + each) for start in starts]
    else:
        raise Unsupported("without the pieces' lengths")
    if len(pieces) > MAX_NODE_INPUTS:
        raise Unsupported(f"into more than {MAX_NODE_INPUTS} pieces")
    return Pieces([replace(_cut(op, x, (*it, axis, 1)), whole=x.whole) for it in pieces])


def _sequence_at(op: Operator) -> Value:
    pieces, (position,) = op.given(0), op.numbers(1, "position")
    if not isinstance(pieces, Pieces):
        raise Unsupported("of anything but a split")
    piece: Tensor = pieces.tensors[position]
    return piece


def _pick(op: Operator, x: Tensor, axis: int, index: int) -> Tensor:
    length = x.shape[axis]
    if isinstance(length, int) and not -length <= index < length:
        raise invalid("an index", index, f"one within the axis's {length}")
    return _cut(op, x, (index, index + 1 or MAX_INDEX, axis, 1))


def _gather(op: Operator) -> Value:
    """A few constant indices are slices, which every form of a tensor takes."""
    indices = op.operand(1)
    if isinstance(indices, Tensor) or indices.ndim > 1 or not 0 < indices.size <= MAX_NODE_INPUTS:
        data, places = (op.graph.plain(integers.exact(op, index)) for index in (0, 1))
        return op.graph.add(op.name, Gather(data.axis(op.attributes.get("axis", 0))), data, places)
    x = op.tensor()
    axis = x.axis(op.attributes.get("axis", 0))
    picked = _join(op, [_pick(op, x, axis, index) for index in indices.ravel().tolist()], axis)
    return picked if indices.ndim else picked.transposed(i for i in range(x.rank) if i != axis)


def _pad_counts(op: Operator, rank: int) -> tuple[list[Size], list[Size]]:
    counts = op.sizes(1, "pads")
    axes = geometry.axes_of(op.numbers(3, "axes") or range(rank), rank)
    if len(counts) != 2 * len(axes):
        raise invalid("the number of pads", len(counts), str(2 * len(axes)))
    before, after = (
        dict(zip(axes, half, strict=True)) for half in (counts[: len(axes)], counts[len(axes) :])
    )
    return [before.get(i, 0) for i in range(rank)], [after.get(i, 0) for i in range(rank)]


def _extend(op: Operator, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Pads one axis with pieces of itself."""
    length = x.shape[axis]
    most = {"reflect": length - 1, "circular": length} if isinstance(length, int) else {}
    if max(before, after) > most.get(mode, MAX_INDEX):
        raise Unsupported("that repeats the whole tensor")
    if mode == "replicate":
        if before + after >= MAX_NODE_INPUTS:
            raise Unsupported(f"that repeats an edge {MAX_NODE_INPUTS} times or more")
        first, last = _pick(op, x, axis, 0), _pick(op, x, axis, -1)
        return _join(op, [*[first] * before, x, *[last] * after], axis)
    if mode == "reflect":
        ends = (before, 0, axis, -1), (-2, -2 - after, axis, -1)
    else:
        ends = (-before, MAX_INDEX, axis, 1), (0, after, axis, 1)
    head, tail = (
        [_cut(op, x, it)] if n else [] for it, n in zip(ends, (before, after), strict=True)
    )
    total = symbols.calculate("add", length, before + after)
    # The reshape refuses a call whose tensor is too short to give those pieces.
    shape = [total if i == axis else n for i, n in enumerate(x.shape)]
    joined = _join(op, [*head, x, *tail], axis)
    return joined if isinstance(total, int) else op.graph.reshape(joined, shape)


def _surround(
    op: Operator, x: Tensor, before: Sequence[Size], after: Sequence[Size], value: float
) -> Tensor:
    def stored(counts: Sequence[Size]) -> tuple[Size, ...]:
        places = dict(zip(x.axes, counts, strict=True))
        return tuple(places.get(axis, 0) for axis in range(len(x.stored)))

    if not any((*before, *after)):
        return x
    return op.graph.apply(op.name, Pad(stored(before), stored(after), value), x)


def _pad(op: Operator) -> Value:
    x, mode = op.tensor(), PAD_MODES[op.attributes.get("mode", "constant")]
    value = op.number(2, "value", 0)
    before, after = _pad_counts(op, x.rank)
    fixed = [n for n in (*before, *after) if isinstance(n, int)]
    if len(fixed) < 2 * x.rank:
        if mode != "zeros":
            raise Unsupported("with computed pads, in a mode other than constant")
        return _surround(op, x, before, after, value)
    for axis, (first, last) in enumerate(zip(fixed, fixed[x.rank :], strict=False)):
        if min(first, last) < 0:
            x = _cut(op, x, (max(0, -first), last if last < 0 else MAX_INDEX, axis, 1))
    grown = tuple(max(0, n) for n in fixed)
    padded = Padded(x, grown[: x.rank], grown[x.rank :], mode, value)
    if mode == "zeros":
        return replace(_surround(op, x, padded.before, padded.after, value), padded=padded)
    for axis, (first, last) in enumerate(zip(padded.before, padded.after, strict=True)):
        x = _extend(op, x, axis, first, last, mode) if first or last else x
    return replace(x, padded=padded)


def _filled(op: Operator, shape: Sequence[Size], value: float) -> Tensor:
    seed = op.graph.constant(op.name, np.full([1] * len(shape), value))
    rest = [symbols.calculate("subtract", length, 1) for length in shape]
    return _surround(op, seed, [0] * len(shape), rest, value)


def _constant_of_shape(op: Operator) -> Value:
    value = folding.fill_value(op)
    shape = op.sizes(0, "shape")
    if (
        op.graph.varies(*shape)
        or not np.isfinite(value)
        or value != np.float32(value.item()).item()
    ):
        y = op.graph.add(op.name, Expand(tuple(shape)), integers.as_type(op, value))
    else:
        y = _filled(op, shape, float(value))
    return integers.marked([y], value)[0]


def _expand(op: Operator) -> Value:
    x, shape = op.tensor(), op.sizes(1, "shape")
    if x.dtype != "float32" or op.graph.varies(x, *shape):
        return op.graph.add(op.name, Expand(tuple(shape)), op.graph.plain(x))
    return arithmetic.binary(op, "multiply", x, _filled(op, shape, 1))


def _tile(op: Operator) -> Value:
    return op.graph.add(
        op.name, Tile(tuple(op.sizes(1, "repeats"))), op.graph.plain(integers.exact(op))
    )


def _blocks(kind: type[DepthToSpace], op: Operator) -> Value:
    layer = kind(op.attributes["blocksize"], op.attributes.get("mode", "DCR").lower())
    return op.graph.add(op.name, layer, op.graph.plain(integers.exact(op)))


def _triangle(op: Operator) -> Value:
    x, (shift,) = integers.exact(op), op.numbers(1, "k") or (0,)
    rows, columns = (index_range(op, length) for length in x.shape[-2:])
    rows = arithmetic.binary(
        op, "add", op.graph.reshape(rows, [x.shape[-2], 1]), np.array(shift, np.float32)
    )
    kept = arithmetic.binary(
        op, "less_equal" if op.attributes.get("upper", 1) else "greater_equal", rows, columns
    )
    return arithmetic.where(op, kept, x, np.zeros((), x.dtype))


def index_range(op: Operator, length: Size, start: float = 0, step: float = 1) -> Tensor:
    """As real numbers."""
    count = length if isinstance(length, int) and length <= folding.MAX_GROWTH else MAX_RANGE
    table = op.graph.constant(op.name, start + step * np.arange(count))
    # The reshape refuses a call that needs more than the table holds.
    return op.graph.reshape(_cut(op, table, (0, length, 0, 1)), [length])


def _range(op: Operator) -> Value:
    start, step = op.constant(0, "start").item(), op.constant(2, "step").item()
    span = symbols.combine("subtract", symbols.as_ratio(op.array(1, "limit").item()), start)
    count = symbols.ceiling(symbols.combine("divide", span, step)).top
    return integers.marked([index_range(op, count, start, step)], op.constant(2))[0]


# These give integers where their first input holds integers.
MOVES: dict[str, Rule] = {
    **dict.fromkeys(geometry.NEW_SHAPES, _reshape),
    "Concat": _concat,
    "DepthToSpace": partial(_blocks, DepthToSpace),
    "Expand": _expand,
    "Gather": _gather,
    "Identity": _identity,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": partial(_blocks, SpaceToDepth),
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _triangle,
}
MEASURES: dict[str, Rule] = {"Shape": _shape, "Size": _size}
RULES: dict[str, Rule] = {
    **MOVES,
    **MEASURES,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Range": _range,
    "SequenceAt": _sequence_at,
    "SplitToSequence": _split_to_sequence,
}
