"""From a Plan's outputs to a detector's results, in the frame's pixels."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from convserve.checks import Array, Pair
from convserve.engine.detect.candidates import Candidates, Selection, best_first
from convserve.engine.detect.suppression import suppress
from convserve.errors import InvalidArgument, invalid
from convserve.ir.tensors import Tensor
from convserve.model.detections import Legend, image_mappings
from convserve.model.metadata import Labels
from convserve.model.pipeline import Pipeline
from convserve.ops.detect import Detect, checked_classes, checked_share, head_outputs, pyramid
from convserve.ops.frame_mapping import FrameMapping, Mappings

_MOST_ORIENTED = 8192  # each is compared with all better ones


def checked_selection(
    pipeline: Pipeline, score: float | None, classes: Sequence[int | str] | str | None
) -> Selection | None:
    if (detect := pipeline.detect) is None:
        if score is not None or classes is not None:
            raise InvalidArgument("score and classes are for a model with a Detect stage.")
        return None
    least = detect.score if score is None else checked_share("score", score)
    if least < detect.score:
        raise invalid("score", score, f"at least the {detect.score:g} that the model was given")
    if classes is None:
        return Selection(least, None)
    items = checked_classes(classes)
    names = {it for it in items if isinstance(it, str)}
    named = {number: it for number, it in pipeline.labels.items() if it in names}
    numbers = [_number(it, pipeline.labels) for it in items if it not in named.values()]
    return Selection(least, (*named, *numbers))


def _number(item: int | str, labels: Labels) -> int:
    if isinstance(item, int) or (item.isdecimal() and len(item) < 10):
        return int(item)
    some = ", ".join(list(labels.values())[:8])[:200] + ", ..." * (len(labels) > 8)
    raise invalid(
        "an item of classes", item, f"a class's number or its name ({some or 'none here'})"
    )


def most_bytes(pipeline: Pipeline, outputs: Mapping[str, Tensor]) -> int:
    """That one call's results and the network's outputs can take together."""
    assert pipeline.detect is not None
    batch = max((it.shape[0] for it in outputs.values() if it.shape), default=1)
    cells = max(
        (math.prod(it.shape[2:]) for it in outputs.values() if len(it.shape) == 4), default=0
    )
    results = pipeline.detect.result_shapes(batch, (pipeline.detect.limit, cells)).values()
    own = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in results)
    return own + sum(it.nbytes for it in outputs.values())


def detect_in(
    pipeline: Pipeline, outputs: Sequence[Array], size: Pair, mappings: Mappings, wanted: Selection
) -> tuple[dict[str, Array], Legend]:
    """`outputs` are NCHW, and `size` is that of the network's input."""
    detect = pipeline.detect
    assert detect is not None
    first, second = head_outputs([it.shape for it in outputs])
    predictions = outputs[first] if detect.head == "yolov8" else outputs[first].swapaxes(1, 2)
    prototypes = outputs[second or 0]
    extra = detect.extra_values(prototypes.shape)
    fits = detect.class_count(outputs[first].shape, prototypes.shape) > 0
    if not fits or (detect.head == "yolox" and not pyramid(size, predictions.shape[2])):
        raise invalid("the output's shape", outputs[first].shape, f"that of a {detect.head} head")
    with np.errstate(all="ignore"):  # boxes that are not finite are dropped
        found = [_kept(values, extra, detect, size, wanted) for values in predictions]
        masks = max(1, *(len(it.scores) for it in found)), *prototypes.shape[2:]
        shapes = detect.result_shapes(len(found), masks)
        results = {name: np.zeros(*it) for name, it in shapes.items()}
        results["classes"] -= 1
        for image, mapping in enumerate(image_mappings(mappings, size, len(found))):
            kept = found[image]
            count = results["count"][image] = len(kept.scores)
            rows = {name: it[image, :count] for name, it in results.items() if name != "count"}
            extras = predictions[image, predictions.shape[1] - extra :][:, kept.anchors]
            _write(rows, kept, extras, mapping)
            if detect.task == "segment":
                _write_masks(rows["masks"], kept.boxes, extras, prototypes[image], size)
    classes = {number for it in found for number in it.classes.tolist()}
    labels = {number: pipeline.labels[number] for number in classes & pipeline.labels.keys()}
    return results, Legend(labels, size)


def _kept(values: Array, extra: int, detect: Detect, size: Pair, wanted: Selection) -> Candidates:
    found = best_first(values, extra, detect, size, wanted)
    if detect.head == "yolov10":
        return found.take(np.arange(min(len(found.scores), detect.limit)))
    boxes, angles, classes = found.boxes.T, None, found.classes
    if detect.task == "obb":
        boxes, classes = boxes[:_MOST_ORIENTED], classes[:_MOST_ORIENTED]
        angles = values[-1, found.anchors[:_MOST_ORIENTED]]
    kept = suppress(boxes, detect.iou, detect.limit, classes, angles)
    return found.take(np.array(kept, np.intp))


def _write(rows: dict[str, Array], kept: Candidates, extras: Array, mapping: FrameMapping) -> None:
    rows["scores"][:], rows["classes"][:] = kept.scores, kept.classes
    if "angles" in rows:
        rows["boxes"][:], rows["angles"][:] = _oriented(kept.boxes, extras[0], mapping)
    else:
        rows["boxes"][:] = kept.boxes.T
        _move_to_frame(rows["boxes"][:, 0::2], rows["boxes"][:, 1::2], mapping)
    if (points := rows.get("keypoints")) is not None:
        points[:] = extras.T.reshape(points.shape)
        _move_to_frame(points[..., 0], points[..., 1], mapping)


def _move_to_frame(xs: Array, ys: Array, mapping: FrameMapping) -> None:
    """In place, and no further than the part of the frame that the network saw."""
    (x, y), seen = mapping.to_frame(xs, ys), mapping.source
    np.clip(x, seen.x, seen.x + seen.width, out=xs)
    np.clip(y, seen.y, seen.y + seen.height, out=ys)


def _oriented(boxes: Array, angles: Array, mapping: FrameMapping) -> tuple[Array, Array]:
    """A stretched frame skews a turned box; the rectangle with the same sides stands for it."""
    source, target = mapping.source, mapping.target
    x, y = source.width / target.width, source.height / target.height
    cos, sin = np.cos(angles), np.sin(angles)
    halves = (boxes[2:] - boxes[:2]) / 2 * np.hypot([x * cos, x * sin], [y * sin, y * cos])
    centres = np.array(mapping.to_frame(*(boxes[:2] + boxes[2:]) / 2))
    turned = np.arctan2(y * sin * cos - x * cos * sin, x * cos**2 + y * sin**2)
    return np.concatenate([centres - halves, centres + halves]).T, angles + turned


def _write_masks(masks: Array, boxes: Array, weights: Array, prototypes: Array, size: Pair) -> None:
    """Only inside each box, and a cell around it for interpolation."""
    cells = np.array(prototypes.shape[:0:-1] * 2)[:, None]
    edges = np.floor(boxes * cells / np.array(size[::-1] * 2)[:, None])
    edges += np.array([[-1], [-1], [2], [2]])
    windows = np.clip(edges, 0, cells).astype(int).T.tolist()
    for mask, own, (left, top, right, bottom) in zip(masks, weights.T, windows, strict=True):
        logits = np.einsum("c,cyx->yx", own, prototypes[:, top:bottom, left:right])
        mask[top:bottom, left:right] = logits.clip(-1e4, 1e4)
