"""Import rules for convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid
from convserve.model.onnx.graph import Padded, Tensor
from convserve.model.onnx.operator import Operator, Quantised, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.model.onnx.shapes import described
from convserve.ops import window
from convserve.ops.base import Op
from convserve.ops.conv import Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d
from convserve.ops.elementwise import Activation
from convserve.ops.pool import Pool
from convserve.ops.quantize import Quantize
from convserve.ops.volumes import Conv3d, Pool3d

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}

# Where a tensor's axes go among [batch, channels, height, width], by its rank.
CHANNELS_SECOND = {3: (0, 1, 3), 4: (0, 1, 2, 3)}
CHANNELS_LAST = {1: (1,), 2: (0, 1), 3: (0, 3, 1), 4: (0, 2, 3, 1)}


def _image(op: Operator, most_axes: int = 5) -> Tensor:
    x = op.tensor()
    if x.rank > most_axes:
        raise Unsupported(f"in {x.rank - 2} dimensions")
    if x.rank < 3:
        raise InvalidArgument(f"its input is {described(x.shape)}; expected three to five axes.")
    return x


def on_image(op: Operator, layer: Op, x: Tensor) -> Tensor:
    if x.rank == 5:
        return op.graph.add(op.name, layer, op.graph.plain(x))
    return op.graph.apply(op.name, layer, op.graph.arrange(x, CHANNELS_SECOND[x.rank], 4))


def _pair(op: Operator, x: Tensor, name: str, default: int) -> list[int]:
    """An attribute for each side. A 1-D layer runs on one row."""
    values = op.attributes.get(name, [default] * (x.rank - 2))
    if len(values) != x.rank - 2:
        raise invalid(name, values, f"{x.rank - 2} for an input of shape {described(x.shape)}")
    return [default, *values][-max(2, len(values)) :]


def _sides(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [*[0, *before][-2:], *[0, *after][-2:]]


def window_settings(op: Operator, x: Tensor) -> dict[str, Any]:
    count = x.rank - 2
    pads = op.attributes.get("pads", [0] * 2 * count)
    if len(pads) != 2 * count:
        raise invalid("pads", pads, f"{2 * count} for an input of shape {described(x.shape)}")
    auto_pad = op.attributes.get("auto_pad") or "NOTSET"  # some exporters write ""
    automatic = _AUTO_PADS[checks.one_of("auto_pad", auto_pad, _AUTO_PADS)]
    sides = automatic or (pads if count == 3 else _sides(pads[:count], pads[count:]))
    return {
        "stride": _pair(op, x, "strides", 1),
        "dilation": _pair(op, x, "dilations", 1),
        "padding": sides if count == 3 else window.checked_padding(sides),
    }


def _spatial_padding(x: Tensor) -> tuple[Padded, list[int]] | None:
    """The explicit padding that made `x`, if it is of height and width alone."""
    padded = x.padded
    if padded is None or x.rank == 5 or any((*padded.before[:2], *padded.after[:2])):
        return None
    return padded, _sides(padded.before[2:], padded.after[2:])


def filters(op: Operator, index: int, shaped: Callable[[Array], Array]) -> dict[str, Any]:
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
    return weight if x.rank > 3 else weight[:, :, None]


def _filter_settings(op: Operator, x: Tensor, weight: Array) -> dict[str, Any]:
    kernel = list(weight.shape[-(x.rank - 2) :])
    if op.attributes.get("kernel_shape", kernel) != kernel:
        raise invalid("kernel_shape", op.attributes["kernel_shape"], f"the weights' {kernel}")
    bias = None if op.given(2) is None else op.constant(2, "bias")
    return {"bias": bias, "groups": op.attributes.get("group", 1), **window_settings(op, x)}


def _conv(op: Operator) -> Value:
    x = _image(op)
    weights = filters(op, 1, partial(_as_2d, x))
    settings = _filter_settings(op, x, weights["weight"])
    if x.rank == 5:
        return on_image(op, Conv3d(**weights, **settings), x)
    own = settings["padding"]
    if (explicit := _spatial_padding(x)) and not isinstance(own, str):
        padded, sides = explicit
        if padded.value == 0 if padded.mode == "zeros" else not any(own):
            x = padded.source
            settings |= {"padding": np.add(own, sides), "padding_mode": padded.mode}
    return on_image(op, Conv2d.from_fields(**weights, **settings), x)


def _conv_transpose(op: Operator) -> Value:
    x = _image(op, 4)
    weight = _as_2d(x, op.constant(1, "weights"))
    settings = _filter_settings(op, x, weight)
    settings["output_padding"] = _pair(op, x, "output_padding", 0)
    if "output_shape" in op.attributes:
        settings["padding"] = 0
        settings |= _padding_to_size(op, x, ConvTranspose2d(weight, **settings))
    return on_image(op, ConvTranspose2d(**_transposed_filters(op, x, weight), **settings), x)


def _transposed_filters(op: Operator, x: Tensor, weight: Array) -> dict[str, Any]:
    """int8 only after a rounding: files with no such node have been stored with float weights."""
    if not any(isinstance(node.op, Quantize) for node in op.graph.nodes.values()):
        return {"weight": weight}
    found = filters(op, 1, lambda it: _as_2d(x, it).swapaxes(0, 1))
    arguments = {"weight": found.pop("weight").swapaxes(0, 1)}
    for name, values in found.items():  # each group's outputs share them
        if values is not None:
            arguments[name] = np.tile(
                values, op.attributes.get("group", 1) if values.size > 1 else 1
            )
    return arguments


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
    kernel, settings = _pair(op, x, "kernel_shape", 1), window_settings(op, x)
    settings["ceil_mode"] = bool(op.attributes.get("ceil_mode"))
    settings["count_padding"] = bool(op.attributes.get("count_include_pad"))
    plain = settings["padding"] == (0,) * 4 and settings["dilation"] == [1, 1]
    if plain and not settings["ceil_mode"] and (explicit := _spatial_padding(x)):
        padded, sides = explicit
        if _pads_like_pool(op, kind, padded) and np.less(sides, kernel * 2).all():
            x = padded.source
            settings |= {"padding": sides, "count_padding": kind == "average"}
    return on_image(op, (Pool3d if x.rank == 5 else Pool)(kind, kernel, **settings), x)


RULES: dict[str, Rule] = {
    "AveragePool": partial(_pool, "average"),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": partial(_pool, "max"),
}
