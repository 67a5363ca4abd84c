"""Import rules for convolutions, matrix products, pooling and resizing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid
from convserve.model.onnx import arithmetic, geometry, symbols
from convserve.model.onnx.graph import Padded, Tensor
from convserve.model.onnx.operator import Operator, Quantised, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import described
from convserve.ops import window
from convserve.ops.base import Op
from convserve.ops.conv import Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d
from convserve.ops.elementwise import Activation
from convserve.ops.pool import GlobalPool, Pool
from convserve.ops.resize import Resize

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
RESIZE_MODES = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear"}

# Where a tensor's axes go among [batch, channels, height, width], by its rank.
_CHANNELS_SECOND = {3: (0, 1, 3), 4: (0, 1, 2, 3)}
_CHANNELS_LAST = {1: (1,), 2: (0, 1), 3: (0, 3, 1), 4: (0, 2, 3, 1)}


def _image(op: Operator) -> Tensor:
    x = op.tensor()
    if x.rank > 4:
        raise Unsupported(f"in {x.rank - 2} dimensions")
    if x.rank < 3:
        raise InvalidArgument(f"its input is {described(x.shape)}; expected three or four axes.")
    return x


def _on_image(op: Operator, layer: Op, x: Tensor) -> Tensor:
    return op.graph.apply(op.name, layer, op.graph.arrange(x, _CHANNELS_SECOND[x.rank], 4))


def _pair(op: Operator, x: Tensor, name: str, default: int) -> list[int]:
    """An attribute as (height, width). A 1-D layer runs on one row."""
    values = op.attributes.get(name, [default] * (x.rank - 2))
    if len(values) != x.rank - 2:
        raise invalid(name, values, f"{x.rank - 2} for an input of shape {described(x.shape)}")
    return [default, *values][-2:]


def _sides(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [*[0, *before][-2:], *[0, *after][-2:]]


def _window(op: Operator, x: Tensor) -> dict[str, Any]:
    count = x.rank - 2
    pads = op.attributes.get("pads", [0] * 2 * count)
    if len(pads) != 2 * count:
        raise invalid("pads", pads, f"{2 * count} for an input of shape {described(x.shape)}")
    auto_pad = op.attributes.get("auto_pad") or "NOTSET"  # some exporters write ""
    automatic = _AUTO_PADS[checks.one_of("auto_pad", auto_pad, _AUTO_PADS)]
    return {
        "stride": _pair(op, x, "strides", 1),
        "dilation": _pair(op, x, "dilations", 1),
        "padding": window.checked_padding(automatic or _sides(pads[:count], pads[count:])),
    }


def _spatial_padding(x: Tensor) -> tuple[Padded, list[int]] | None:
    """The explicit padding that made `x`, if it is of height and width alone."""
    padded = x.padded
    if padded is None or any((*padded.before[:2], *padded.after[:2])):
        return None
    return padded, _sides(padded.before[2:], padded.after[2:])


def _filters(op: Operator, index: int, shaped: Callable[[Array], Array]) -> dict[str, Any]:
    """Conv2d's weight arguments: int8 if the file's are 8 bits with a scale for each output."""
    given = op.given(index)
    if isinstance(given, Quantised) and given.integers.dtype in (np.int8, np.uint8):
        scale, zero = shaped(given.scale), shaped(given.zero)
        if scale.size == len(scale):
            offset = 128 if given.integers.dtype == np.uint8 else 0
            return {
                "weight": (shaped(given.integers).astype(np.int16) - offset).astype(np.int8),
                "weight_scale": scale.ravel(),
                "weight_zero_point": zero.ravel() - offset if (zero != offset).any() else None,
            }
    return {"weight": shaped(op.constant(index, "weights"))}


def _as_2d(x: Tensor, weight: Array) -> Array:
    if weight.ndim != x.rank:
        expected = f"as many axes as the input's {described(x.shape)}"
        raise invalid("the weights' shape", weight.shape, expected)
    return weight if x.rank == 4 else weight[:, :, None]


def _filter_settings(op: Operator, x: Tensor, weight: Array) -> dict[str, Any]:
    kernel = list(weight.shape[-(x.rank - 2) :])
    if op.attributes.get("kernel_shape", kernel) != kernel:
        raise invalid("kernel_shape", op.attributes["kernel_shape"], f"the weights' {kernel}")
    bias = None if op.given(2) is None else op.constant(2, "bias")
    return {"bias": bias, "groups": op.attributes.get("group", 1), **_window(op, x)}


def _conv(op: Operator) -> Value:
    x = _image(op)
    filters = _filters(op, 1, partial(_as_2d, x))
    settings = _filter_settings(op, x, filters["weight"])
    own = settings["padding"]
    if (explicit := _spatial_padding(x)) and not isinstance(own, str):
        padded, sides = explicit
        if padded.value == 0 if padded.mode == "zeros" else not any(own):
            x = padded.source
            settings |= {"padding": np.add(own, sides), "padding_mode": padded.mode}
    return _on_image(op, Conv2d.from_fields(**filters, **settings), x)


def _conv_transpose(op: Operator) -> Value:
    x = _image(op)
    weight = _as_2d(x, op.constant(1, "weights"))
    settings = _filter_settings(op, x, weight)
    settings["output_padding"] = _pair(op, x, "output_padding", 0)
    if "output_shape" in op.attributes:
        settings["padding"] = 0
        settings |= _padding_to_size(op, x, ConvTranspose2d(weight, **settings))
    return _on_image(op, ConvTranspose2d(weight, **settings), x)


def _padding_to_size(op: Operator, x: Tensor, uncut: ConvTranspose2d) -> dict[str, Any]:
    size = [n for n in (1, *x.shape[2:])[-2:] if isinstance(n, int)]
    if len(size) < 2:
        raise Unsupported("with output_shape, on an input of any size")
    full = uncut.output_shape((1, uncut.in_channels, *size))[2:]
    excess = np.subtract(full, _pair(op, x, "output_shape", 1))
    side = "same" if op.attributes.get("auto_pad") == "SAME_UPPER" else "same_lower"
    return {
        "padding": window.share_out(np.maximum(excess, 0).tolist(), side),
        "output_padding": uncut.output_padding + np.maximum(-excess, 0),
    }


def _linear(op: Operator, x: Tensor, transposed: bool) -> Tensor:
    """The product with a constant matrix, as a 1x1 convolution."""

    def shaped(matrix: Array) -> Array:
        if matrix.ndim != 2:
            raise Unsupported("with weights that are not one matrix")
        return (matrix if transposed else matrix.T)[:, :, None, None]

    layer = Conv2d(**_filters(op, 1, shaped))
    if x.rank not in _CHANNELS_LAST:
        raise Unsupported(f"on {x.rank} axes")
    if isinstance(x.shape[-1], int) and x.shape[-1] != layer.in_channels:
        raise InvalidArgument(
            f"its input is {described(x.shape)}; the weights take {layer.in_channels} columns."
        )
    if len(x.stored) != 4 or x.axes[-1] != 1:
        x = op.graph.arrange(x, _CHANNELS_LAST[x.rank], 4)
    return op.graph.apply(op.name, layer, x)


def _gemm(op: Operator) -> Value:
    x = op.tensor()
    if op.attributes.get("transA") and x.rank > 1:
        x = x.transposed((*range(x.rank - 2), -1, -2))
    y = _linear(op, x, bool(op.attributes.get("transB")))
    alpha, beta = (np.array(op.attributes.get(name, 1), np.float32) for name in ("alpha", "beta"))
    if alpha != 1:
        y = arithmetic.binary(op, "multiply", y, alpha)
    if op.given(2) is None or not beta:
        return y
    return arithmetic.binary(op, "add", y, np.asarray(beta * op.constant(2, "bias")))


def _pads_like_pool(op: Operator, kind: str, padded: Padded) -> bool:
    """A pool's own padding is ignored by a max, and counts as zero in an average."""
    if padded.mode != "zeros":
        return False
    if kind == "average":
        return padded.value == 0
    rectified = op.graph.op_of(padded.source) in (Activation("relu"), Activation("relu6"))
    return padded.value <= (0 if rectified else -math.inf)


def _pool(kind: str, op: Operator) -> Value:
    x = _image(op)
    kernel, settings = _pair(op, x, "kernel_shape", 1), _window(op, x)
    settings["ceil_mode"] = bool(op.attributes.get("ceil_mode"))
    settings["count_padding"] = bool(op.attributes.get("count_include_pad"))
    plain = settings["padding"] == (0,) * 4 and settings["dilation"] == [1, 1]
    if plain and not settings["ceil_mode"] and (explicit := _spatial_padding(x)):
        padded, sides = explicit
        if _pads_like_pool(op, kind, padded) and np.less(sides, kernel * 2).all():
            x = padded.source
            settings |= {"padding": sides, "count_padding": kind == "average"}
    return _on_image(op, Pool(kind, kernel, **settings), x)


def _reduced(op: Operator, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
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


def _global_pool(kind: str, op: Operator) -> Value:
    x = op.tensor()
    return _reduced(op, kind, x, range(2, x.rank))


def _reduce(kind: str, op: Operator) -> Value:
    x = op.tensor()
    axes = geometry.axes_of(op.numbers(1, "axes"), x.rank)
    if not axes and op.attributes.get("noop_with_empty_axes"):
        return x
    axes = axes or list(range(x.rank))
    y = _reduced(op, kind, x, axes)
    kept = (axis for axis in range(x.rank) if axis not in axes)
    return y if op.attributes.get("keepdims", 1) else y.transposed(kept)


def _resize_targets(op: Operator, x: Tensor) -> tuple[str, list[Any]]:
    """Resize's "scale" or "size", for every axis."""
    scales, sizes = op.numbers(2 if op.opset >= 11 else 1, "scales"), op.sizes(3, "sizes")
    axes = geometry.axes_of(op.attributes.get("axes", range(x.rank)), x.rank)
    if sorted((len(scales), len(sizes))) != [0, len(axes)]:
        raise InvalidArgument(f"it needs either {len(axes)} scales or {len(axes)} sizes.")
    given = dict(zip(axes, scales or sizes, strict=True))
    targets = [given.get(axis, 1 if scales else x.shape[axis]) for axis in range(x.rank)]
    return "scale" if scales else "size", targets


def _resize(op: Operator) -> Value:
    x = _image(op)
    field, targets = _resize_targets(op, x)
    same = [1] * x.rank if field == "scale" else x.shape
    # Two open lengths may be equal, and are taken to be unless another axis surely is.
    doubt = [
        0 if a == b else 2 if isinstance(a, int | float) and isinstance(b, int) else 1
        for a, b in zip(targets, same, strict=True)
    ]
    channels = 1 if doubt[1] <= doubt[-1] else x.rank - 1
    if 2 in (doubt[0], doubt[channels]):
        raise Unsupported("of the batch or the channels")
    spatial = [targets[axis] for axis in range(1, x.rank) if axis != channels]
    mode = RESIZE_MODES[op.attributes.get("mode", "nearest")]
    pair = checks.listed(field, [1, *spatial][-2:])
    x = op.graph.arrange(x, (_CHANNELS_SECOND if channels == 1 else _CHANNELS_LAST)[x.rank], 4)
    if op.opset < 11:
        for step in _resizes_before_opset_11(mode, pair):
            x = op.graph.apply(op.name, step, x)
        return x
    layer = Resize(
        mode,
        coordinates=op.attributes.get("coordinate_transformation_mode", "half_pixel"),
        rounding=op.attributes.get("nearest_mode", "round_prefer_floor"),
        **{field: pair},
    )
    return op.graph.apply(op.name, layer, x)


def _resizes_before_opset_11(mode: str, scales: tuple[float, ...]) -> list[Resize]:
    """The standard leaves the rounding open. ONNX Runtime rounds up on an axis that shrinks."""
    resize = partial(Resize, mode, coordinates="asymmetric")
    if mode != "nearest" or min(scales) >= 1:
        return [resize(scale=scales, rounding="floor")]
    shrink = resize(scale=tuple(min(it, 1) for it in scales), rounding="ceil")
    grow = resize(scale=tuple(max(it, 1) for it in scales), rounding="floor")
    return [shrink, grow] if max(scales) > 1 else [shrink]


RULES: dict[str, Rule] = {
    "AveragePool": partial(_pool, "average"),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, "average"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "MatMul": lambda op: _linear(op, op.tensor(), transposed=False),
    "MaxPool": partial(_pool, "max"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "average"),
    "Resize": _resize,
    "Upsample": _resize,
}
