"""Import rules for resizing and sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from convserve.errors import InvalidArgument
from convserve.model.onnx import geometry, symbols
from convserve.model.onnx.graph import Tensor
from convserve.model.onnx.layers import CHANNELS_LAST, CHANNELS_SECOND
from convserve.model.onnx.operator import Operator, Rule, Value
from convserve.model.onnx.refusals import Unsupported
from convserve.ops.grid_sample import GridSample
from convserve.ops.resize import Resize

RESIZE_MODES = {
    "nearest": "nearest",
    "linear": "bilinear",
    "bilinear": "bilinear",
    "cubic": "bicubic",
}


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
    x = op.tensor()
    field, targets = _resize_targets(op, x)
    same = [1] * x.rank if field == "scale" else x.shape
    crops = _crops(op, x.rank)
    # Two open lengths may be equal, and are taken to be unless another axis surely is.
    doubt = [
        2
        if crop != (0, 1)
        else 0
        if a == b
        else 2
        if isinstance(a, int | float) and isinstance(b, int)
        else 1
        for a, b, crop in zip(targets, same, crops, strict=True)
    ]
    channels = 1 if x.rank < 2 or doubt[1] <= doubt[-1] else x.rank - 1
    spatial = [axis for axis in range(1, x.rank) if axis != channels]
    is_image = x.rank in (3, 4) and 2 not in (doubt[0], doubt[channels])
    if _aspect_policy(op) and not (
        is_image
        and sorted(geometry.axes_of(op.attributes.get("axes", ()), x.rank))
        == spatial
        != spatial[:1]
    ):
        raise Unsupported("that keeps the aspect of other axes than height and width")
    if is_image:
        x = op.graph.arrange(x, (CHANNELS_SECOND if channels == 1 else CHANNELS_LAST)[x.rank], 4)
        return _resize_image(op, x, field, [(targets[axis], crops[axis]) for axis in spatial])
    for axis in filter(doubt.__getitem__, range(x.rank)):
        order = [*(at for at in range(x.rank) if at != axis), axis]
        *others, length = x.transposed(order).shape
        rows = op.graph.reshape(x.transposed(order), [1, symbols.product(others), 1, length])
        rows = _resize_image(op, rows, field, [(targets[axis], crops[axis])])
        x = op.graph.reshape(rows, [*others, rows.shape[3]]).transposed(
            map(order.index, range(x.rank))
        )
    return x


def _aspect_policy(op: Operator) -> str | None:
    policy: str = op.attributes.get("keep_aspect_ratio_policy", "stretch")
    return None if policy == "stretch" or not op.sizes(3, "sizes") else policy


def _crops(op: Operator, rank: int) -> list[tuple[float, float]]:
    """Each axis's start and end, as shares of its length."""
    cropping = op.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi = op.numbers(1, "roi") if cropping else []
    axes = geometry.axes_of(op.attributes.get("axes", range(rank)), rank) if roi else []
    given = dict(zip(axes, zip(roi[: len(axes)], roi[len(axes) :], strict=True), strict=True))
    return [given.get(axis, (0, 1)) for axis in range(rank)]


def _resize_image(
    op: Operator, x: Tensor, field: str, axes: Sequence[tuple[Any, tuple[float, float]]]
) -> Tensor:
    """`axes` has the target and the crop of the width, or of the height and the width."""
    given, mode = op.attributes, RESIZE_MODES[op.attributes.get("mode", "nearest")]
    pair, (rows, columns) = zip(*[(1, (0, 1)), *axes][-2:], strict=True)
    if op.opset < 11:
        for step in _resizes_before_opset_11(mode, pair):
            x = op.graph.apply(op.name, step, x)
        return x
    settings: dict[str, Any] = {
        field: pair,
        "coordinates": given.get("coordinate_transformation_mode", "half_pixel"),
        "rounding": given.get("nearest_mode", "round_prefer_floor"),
        "antialias": bool(given.get("antialias")),
        "keep_aspect": _aspect_policy(op),
    }
    if mode == "bicubic" or settings["antialias"]:
        settings |= {
            "cubic_a": given.get("cubic_coeff_a"),
            "exclude_outside": bool(given.get("exclude_outside")),
        }
    if settings["coordinates"] == "tf_crop_and_resize":
        settings |= {
            "roi": (rows[0], columns[0], rows[1], columns[1]),
            "fill": given.get("extrapolation_value"),
        }
    return op.graph.apply(op.name, Resize(mode, **settings), x)


def _resizes_before_opset_11(mode: str, scales: tuple[float, ...]) -> list[Resize]:
    """The standard leaves the rounding open. ONNX Runtime rounds up on an axis that shrinks."""
    resize = partial(Resize, mode, coordinates="asymmetric")
    if mode != "nearest" or min(scales) >= 1:
        return [resize(scale=scales, rounding="floor")]
    shrink = resize(scale=tuple(min(it, 1) for it in scales), rounding="ceil")
    grow = resize(scale=tuple(max(it, 1) for it in scales), rounding="floor")
    return [shrink, grow] if max(scales) > 1 else [shrink]


def _grid_sample(op: Operator) -> Value:
    given = op.attributes
    mode = given.get("mode", "linear").removeprefix("bi")  # as it was spelled before opset 20
    layer = GridSample(mode, given.get("padding_mode", "zeros"), bool(given.get("align_corners")))
    return op.graph.add(op.name, layer, *(op.graph.plain(op.tensor(index)) for index in (0, 1)))


RULES: dict[str, Rule] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
