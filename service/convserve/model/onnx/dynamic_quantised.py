"""Import rules for dynamic quantisation, in which each call finds its own scales.

Their int32 sums are held as real numbers, since files cast them to that at once. A sum that could
pass the whole numbers of a float is made in pieces, which are added as integers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from convserve.checks import Array
from convserve.errors import invalid
from convserve.model.onnx import arithmetic, integers, layers
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.operator import Operator, Quantised, Rule, Value
from convserve.model.onnx.quantised import as_integers
from convserve.model.onnx.refusals import Unsupported
from convserve.ops import Activation, Binary, Gather, Pad, Quantize, Reduce, window

_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
_MOST_GAIN = 2**24 // 255  # of a piece: its weights' sizes, added up
_SHORTEST_PIECE = 256  # terms, which stay under that whatever they are


def _number(op: Operator, kind: str, x: Tensor, number: float) -> Tensor:
    constant = op.graph.constant(op.name, np.full([1] * len(x.stored), number, np.float32))
    return op.graph.apply(op.name, Binary(kind), x, constant)


def _quantised_constant(x: Array) -> list[Value]:
    low, high = (np.float32(it(x, initial=0)) for it in (np.min, np.max))
    scale = np.maximum((high - low) / np.float32(255), np.float32(_SMALLEST_SCALE))
    zero = np.rint(-low / scale)
    codes = np.clip(np.rint(x / scale) + zero, 0, 255)
    return [np.asarray(codes, np.uint8), np.asarray(scale), np.asarray(zero, np.uint8)]


def _dynamic_quantize_linear(op: Operator) -> list[Value]:
    if op.is_constant(0):  # Paddle's weights are Constant nodes, which quantisers take for data
        return _quantised_constant(op.constant(0))
    x, node = op.tensor(), partial(op.graph.apply, op.name)
    depth = node(Activation("relu"), node(Activation("negate"), node(Reduce("min"), x)))
    span = node(Binary("add"), node(Activation("relu"), node(Reduce("max"), x)), depth)
    scale = _number(op, "max", _number(op, "divide", span, 255), _SMALLEST_SCALE)
    zero = node(Activation("round"), node(Binary("divide"), depth, scale))
    steps = node(Activation("round"), node(Binary("divide"), x, scale))
    codes = as_integers(op, node(Binary("add"), steps, zero), "uint8")
    return [codes, scale.viewed(()), replace(zero.viewed(()), whole="uint8")]


def _zero_point(op: Operator, index: int) -> Tensor | Array:
    zero = np.zeros(()) if op.given(index) is None else op.operand(index)
    return replace(zero, whole="") if isinstance(zero, Tensor) else zero.astype(np.float32)


def _centred(op: Operator, index: int, zero: Tensor | Array) -> Tensor:
    return arithmetic.binary(op, "subtract", replace(op.tensor(index), whole=""), zero)


def _sums(op: Operator, kind: str, rule: Rule, x: Tensor, weights: Value) -> Tensor:
    y = rule(replace(op, kind=kind, inputs=[x, weights]))
    assert isinstance(y, Tensor)
    return y


def _weights(op: Operator, axis: int) -> Quantised:
    """Their zero points lie along that axis."""
    codes, zero = op.constant(1, "weights"), _zero_point(op, 3)
    if isinstance(zero, Tensor):
        raise Unsupported("with computed zero points for its weights")
    if zero.size not in (1, codes.shape[axis]):
        raise invalid("the weights' zero points", zero.size, f"1 or {codes.shape[axis]}")
    shape = [-1 if at == axis else 1 for at in range(codes.ndim)]
    zero = zero.reshape(shape).astype(np.int64)
    return Quantised(codes, np.ones(zero.shape, np.float32), zero)


def _pieces(sizes: Array) -> Iterator[range]:
    """Runs of the terms of filters [output, term] that each stay under _MOST_GAIN."""
    starts = range(0, sizes.shape[1], _SHORTEST_PIECE)
    first, gains = 0, np.zeros(len(sizes))
    for start, more in zip(starts, np.add.reduceat(sizes, starts, 1).T, strict=True):
        if (gains := gains + more).max() > _MOST_GAIN:
            yield range(first, start)
            first, gains = start, more
    yield range(first, sizes.shape[1])


def _picked(op: Operator, x: Tensor, axis: int, places: Array) -> Tensor:
    indices = op.graph.constant(op.name, places.ravel(), "int64")
    return op.graph.add(op.name, Gather(x.axis(axis)), op.graph.plain(x), indices)


def _total(op: Operator, pieces: Sequence[Tensor]) -> Tensor:
    if len(pieces) == 1:
        return replace(pieces[0], whole="int32")
    exact = (integers.as_type(op, it, "int32") for it in pieces)
    return reduce(partial(arithmetic.binary, op, "add"), exact)


def _in_pieces(op: Operator, kind: str, rule: Rule, x: Tensor, weights: Quantised) -> Tensor:
    """A piece takes the channels that its terms lie in. The other weights of those become zero."""
    is_conv, given, zero = kind == "Conv", weights.integers, weights.zero
    filters = given if is_conv else given.T
    flat, zeros = filters.reshape(len(filters), -1), zero.reshape(-1, 1).astype(given.dtype)
    pieces = list(_pieces(np.abs(flat.astype(np.int32) - zeros)))
    if len(pieces) == 1:
        return _total(op, [_with_weights(op, kind, rule, x, weights)])
    channels, taps, sums = filters.shape[1], filters[0, 0].size, []
    for terms in pieces:
        own = np.arange(terms.start // taps, -(-terms.stop // taps))
        at = np.arange(own[0] * taps, (own[-1] + 1) * taps)
        part = np.where((at >= terms.start) & (at < terms.stop), flat[:, at], zeros)
        part = part.reshape(len(filters), len(own), *filters.shape[2:])
        places = np.add.outer(np.arange(op.attributes.get("group", 1)) * channels, own)
        some = _picked(op, x, 1 if is_conv else -1, places)
        piece = replace(weights, integers=part if is_conv else part.T)
        sums.append(_with_weights(op, kind, rule, some, piece))
    return _total(op, sums)


def _of_two_tensors(op: Operator, matmul: Rule, x: Tensor, other: Tensor) -> Tensor:
    if not isinstance(depth := x.shape[-1], int):
        raise Unsupported("of two computed matrices whose inner length is not fixed")
    pairs = [(x, other)]
    if depth > _SHORTEST_PIECE:
        cuts = np.array_split(np.arange(depth), -(-depth // _SHORTEST_PIECE))
        down = max(other.rank - 2, 0)
        pairs = [(_picked(op, x, -1, it), _picked(op, other, down, it)) for it in cuts]
    return _total(op, [_sums(op, "MatMul", matmul, *it) for it in pairs])


def _with_weights(op: Operator, kind: str, rule: Rule, x: Tensor, weights: Quantised) -> Tensor:
    """`x` is centred. A kernel's zero point is fixed, so the call's is made up for afterwards."""
    zero, dtype = _zero_point(op, 2), op.tensor().whole or "uint8"
    middle = 128 if dtype == "uint8" else 0
    if not isinstance(zero, Tensor):
        grid = Quantize(1, int(zero.item()), dtype)
        return _sums(op, kind, rule, op.graph.apply(op.name, grid, x), weights)
    shift = _number(op, "subtract", zero, middle)
    shifted = arithmetic.binary(op, "add", x, shift)
    y = _sums(op, kind, rule, op.graph.apply(op.name, Quantize(1, 0, "int8"), shifted), weights)
    filters = weights.floats()
    if kind == "Conv":
        totals = filters.reshape(len(filters), -1).sum(1).reshape(-1, *[1] * (x.rank - 2))
    else:
        totals = filters.sum(0)
    return arithmetic.binary(op, "subtract", y, arithmetic.binary(op, "multiply", shift, totals))


def _has_one_zero_point(op: Operator) -> bool:
    return all(length == 1 for length in _zero_point(op, 2).shape)


def _padding(op: Operator, x: Tensor, kernel: tuple[int, ...]) -> list[int]:
    """Before each side, then after each."""
    count, given = x.rank - 2, layers.window_settings(op, x)
    if not isinstance(given["padding"], str):
        return list(op.attributes.get("pads", [0] * 2 * count))
    strides, totals = given["stride"][-count:], []
    axes = zip(x.shape[2:], kernel, strides, given["dilation"][-count:], strict=True)
    for size, taps, stride, gap in axes:
        if stride > 1 and not isinstance(size, int):
            raise Unsupported("with auto_pad and a stride, on an input of any size")
        last = (size - 1) % stride if isinstance(size, int) else 0
        totals.append(max(0, (taps - 1) * gap - last))
    before = [window.share_out((it, it), given["padding"])[0] for it in totals]
    return [*before, *(it - first for it, first in zip(totals, before, strict=True))]


def _conv_integer(conv: Rule, op: Operator) -> Value:
    if not _has_one_zero_point(op):
        raise Unsupported("with more than one zero point for its input")
    x, weights = _centred(op, 0, _zero_point(op, 2)), _weights(op, 0)
    if isinstance(_zero_point(op, 2), Tensor) and x.rank == weights.integers.ndim > 2:
        # The padding stands for the call's zero point, which the kernel does not know.
        pads, sides = _padding(op, x, weights.integers.shape[2:]), np.zeros((2, len(x.stored)), int)
        sides[:, x.axes[2:]] = np.reshape(pads, (2, -1))
        x = op.graph.apply(op.name, Pad(tuple(sides[0]), tuple(sides[1])), x) if any(pads) else x
        rest = {k: v for k, v in op.attributes.items() if k not in ("pads", "auto_pad")}
        op = replace(op, attributes=rest)
    return _in_pieces(op, "Conv", conv, x, weights)


def _matmul_integer(matmul: Rule, op: Operator) -> Value:
    zero, other = _zero_point(op, 2), op.operand(1)
    if len(zero.shape) == 1 and not _has_one_zero_point(op):  # one for each row
        zero = op.graph.reshape(zero, [-1, 1]) if isinstance(zero, Tensor) else zero[:, None]
    x = _centred(op, 0, zero)
    if not isinstance(other, Tensor) and other.ndim == 2 and _has_one_zero_point(op):
        return _in_pieces(op, "MatMul", matmul, x, _weights(op, 1))
    return _of_two_tensors(op, matmul, x, _centred(op, 1, _zero_point(op, 3)))


def rules(standard: Mapping[str, Rule]) -> dict[str, Rule]:
    return {
        "ConvInteger": partial(_conv_integer, standard["Conv"]),
        "DynamicQuantizeLinear": _dynamic_quantize_linear,
        "MatMulInteger": partial(_matmul_integer, standard["MatMul"]),
    }
