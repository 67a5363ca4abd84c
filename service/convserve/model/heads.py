"""Telling which kind of detector a network is, from its metadata and its shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair, Shape
from convserve.errors import InvalidArgument, Unimplemented, shown
from convserve.model.metadata import Labels, literal
from convserve.ops.detect import TASKS, Detect, head_outputs, pyramid

_MOST_OBJECTS = 1000  # that an NMS-free head is exported with
_COCO_VALUES, _COCO_POSE_VALUES = 4 + 80, 4 + 1 + 17 * 3
_READINGS = {
    "yolov5": "boxes in pixels, objectness and {} classes",
    "yolov8": "{} classes for each column",
    "yolov8_transposed": "{} classes for each row",
    "yolov10": "finished boxes, each with a score and a class",
    "yolox": "boxes relative to their cells, objectness and {} classes",
}


class Evidence(NamedTuple):
    size: Pair  # of the network's input
    outputs: Sequence[Shape]
    metadata: Mapping[str, str]
    labels: Labels
    constants: Sequence[Array]
    last_joined: int  # how many tensors the predictions are a concatenation of


def recognise(given: Detect, model: Evidence) -> Detect:
    """With its head, task and keypoints filled in. Where two readings remain, it asks."""
    first, second = head_outputs(model.outputs)
    shape, prototypes = model.outputs[first], None if second is None else model.outputs[second]
    task = given.task or ("pose" if given.keypoints else _stated_task(model.metadata))
    detect = replace(given, task=task or ("segment" if prototypes else "detect"))
    if detect.task == "pose" and not detect.keypoints:
        if not (points := literal(model.metadata.get("kpt_shape", ""))):
            raise InvalidArgument(
                f"a pose model needs {_option('keypoints', (17, 3))}, or its own."
            )
        detect = replace(detect, keypoints=points)
    heads = [given.head] if given.head else _heads_for(shape, model)
    counts = {it: replace(detect, head=it).class_count(shape, prototypes) for it in heads}
    counts = {head: count for head, count in counts.items() if count > 0}
    if "yolox" in counts and pyramid(model.size, shape[1]) is None:
        del counts["yolox"]
    if not counts:
        raise InvalidArgument(
            f"the output {list(shape)} is that of no {given.head or 'known'} head that does "
            f"{detect.task} on {model.size[1]} by {model.size[0]} pixels. If the head is one of "
            f"{', '.join(_READINGS)}, name it as in {_option('head', 'yolov8')}."
        )
    (head, count), *others = _likeliest(counts, shape, model).items()
    if others:
        readings = (
            f"{_READINGS[it].format(n)}: {_option('head', it)}"
            for it, n in ((head, count), *others)
        )
        raise InvalidArgument(f"the output {list(shape)} could be " + "; or ".join(readings) + ".")
    if task is None and not prototypes and _may_have_extras(head, count, shape, model):
        raise InvalidArgument(
            f"the output {list(shape)} could hold {count} classes: {_option('task', 'detect')}; or "
            f"fewer and keypoints: {_option('keypoints', (17, 3))}; or fewer and an angle: "
            f"{_option('task', 'obb')}."
        )
    return replace(detect, head=head)


def _stated_task(metadata: Mapping[str, str]) -> str | None:
    if metadata.get("head", "").startswith("RTDETR"):
        raise Unimplemented("Detect does not know RT-DETR's head. Run the model without it.")
    if (task := metadata.get("task")) not in (None, *TASKS):
        raise InvalidArgument(f"the model's task is {shown(task)}, which gives no boxes.")
    return task


def _heads_for(shape: Shape, model: Evidence) -> list[str]:
    arguments = literal(model.metadata.get("args", ""))
    with_nms = isinstance(arguments, dict) and arguments.get("nms")
    if with_nms or model.metadata.get("end2end") == "True":
        return ["yolov10"]
    _, rows, columns = shape
    heads = ["yolov8"] if pyramid(model.size, columns) else []
    if "task" in model.metadata and heads:  # Ultralytics's own export
        return heads
    if pyramid(model.size, rows):
        heads += "yolox", "yolov5", "yolov8_transposed"
    elif pyramid(model.size, rows / 3):
        heads.append("yolov5")
    return [*heads, "yolov10"] if rows <= _MOST_OBJECTS else heads


def _likeliest(counts: dict[str, int], shape: Shape, model: Evidence) -> dict[str, int]:
    named = max(model.labels, default=-1) + 1
    if named in counts.values():
        counts = {it: n for it, n in counts.items() if n == named or it == "yolov10"}
    if "yolox" not in counts or len(counts) == 1:
        return counts
    if _multiplies_by_strides(model.constants, shape[1]):
        unlikely = {"yolox"}
    elif shape[2] == _COCO_VALUES:
        unlikely = {"yolov5"}
    else:  # with a row for each cell, only YOLOX's exporter leaves the strides out
        unlikely = {"yolov5", "yolov8_transposed"}
    return {head: count for head, count in counts.items() if head not in unlikely}


def _multiplies_by_strides(constants: Sequence[Array], cells: int) -> bool:
    candidates = (it for it in constants if it.size in (cells, 2 * cells, 4 * cells))
    return any(it.max() > it.min() and np.isin(it, (4, 8, 16, 32, 64)).all() for it in candidates)


def _may_have_extras(head: str, count: int, shape: Shape, model: Evidence) -> bool:
    if head != "yolov8" or max(model.labels, default=-1) + 1 == count:
        return False
    return model.last_joined > 2 or shape[1] == _COCO_POSE_VALUES


def _option(name: str, value: object) -> str:
    typed = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return f"Detect({name}={value!r}) or --{name} {typed}"
