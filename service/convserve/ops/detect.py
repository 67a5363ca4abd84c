"""The detection stage: from a YOLO head's scores to the boxes that are worth keeping."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

from convserve import checks
from convserve.checks import Pair, Shape
from convserve.errors import InvalidArgument, invalid

# Each head's layout, with the values that come before an anchor's class scores.
HEADS = {
    "yolov5": 5,  # [batch, anchors, box + objectness + classes]
    "yolov8": 4,  # [batch, box + classes, anchors]
    "yolov8_transposed": 4,
    "yolov10": 5,  # [batch, objects, corners + score + class], which need no suppression
    "yolox": 5,  # as yolov5, but each box is relative to its cell
}
# The result that each task adds.
TASKS = {"detect": None, "segment": "masks", "pose": "keypoints", "obb": "angles"}
MAX_LIMIT = 10_000

_MOST_CLASSES = 4096  # that a call may ask for
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))


@dataclass(frozen=True)
class Detect:
    """Keeps at most `limit` boxes that score above `score`. Of two boxes of one class that overlap
    by more than `iou`, the worse is dropped.

    `head`, `task` and `keypoints`, which is (points, values for each), are told from the model's
    metadata and shapes unless they are given.
    """

    score: float = 0.25
    iou: float = 0.45
    limit: int = 300
    head: str | None = None
    task: str | None = None
    keypoints: Pair | None = None

    def __post_init__(self) -> None:
        for name in ("score", "iou"):
            vars(self)[name] = checked_share(name, getattr(self, name))
        vars(self)["limit"] = checks.whole("limit", self.limit, 1, MAX_LIMIT)
        if self.head is not None:
            checks.one_of("head", self.head, HEADS)
        if self.task is not None:
            checks.one_of("task", self.task, TASKS)
        if self.keypoints is not None:
            shape = vars(self)["keypoints"] = checks.wholes("keypoints", self.keypoints, 1)
            if shape[1:] not in ((2,), (3,)) or self.task not in (None, "pose"):
                raise invalid("keypoints", shape, "(points, 2 or 3), for a pose model")

    def result_shapes(self, batch: int, masks: Shape) -> dict[str, tuple[Shape, str]]:
        """Each result's shape and type. `masks` is the number, height and width of those."""
        rows = batch, self.limit
        results: dict[str, tuple[Shape, str]] = {
            "boxes": ((*rows, 4), "float32"),
            "scores": (rows, "float32"),
            "classes": (rows, "int32"),
            "count": ((batch,), "int32"),
        }
        if self.task == "segment":
            results["masks"] = (batch, *masks), "float16"
        elif self.task == "pose":
            results["keypoints"] = (*rows, *(self.keypoints or ())), "float32"
        elif self.task == "obb":
            results["angles"] = rows, "float32"
        return results

    def extra_values(self, prototypes: Shape | None) -> int:
        """That follow an anchor's class scores."""
        if self.task == "segment":
            if prototypes is None:
                raise InvalidArgument("task is segment, but no output holds the masks' prototypes.")
            return prototypes[1]
        points, values = self.keypoints or (0, 0)
        return 1 if self.task == "obb" else points * values

    def class_count(self, predictions: Shape, prototypes: Shape | None) -> int:
        """1 for a head that gives each box's class. Less than 1 if the shapes do not fit."""
        assert self.head is not None
        values = predictions[1 if self.head == "yolov8" else 2]
        count = values - HEADS[self.head] - self.extra_values(prototypes)
        return 0 if self.head == "yolov10" and count > 1 else count


def checked_share(field: str, value: object) -> float:
    if not 0 <= (share := checks.real(field, value)) <= 1:
        raise invalid(field, value, "0 to 1")
    return share


def checked_classes(classes: object) -> list[int | str]:
    """Numbers or names. A lone one needs no list around it."""
    given = list(classes) if isinstance(classes, Set) else classes
    items = checks.listed(
        "classes", [given] if isinstance(given, int | str) else given, _MOST_CLASSES
    )
    if not items:
        raise invalid("classes", items, "at least one class")
    return [
        it if isinstance(it, str) else checks.whole("an item of classes", it, 0) for it in items
    ]


def head_outputs(outputs: Sequence[Shape]) -> tuple[int, int | None]:
    """The positions of the predictions and, for a segmenter, of the masks' prototypes."""
    predictions, maps = ([at for at, it in enumerate(outputs) if len(it) == n] for n in (3, 4))
    if len(predictions) != 1:
        shapes: Any = [list(it) for it in outputs]
        raise invalid(
            "the list of the outputs' shapes", shapes, "one with three axes, to detect in"
        )
    return predictions[0], maps[0] if len(maps) == 1 else None


def pyramid(size: Pair, cells: float) -> list[tuple[int, int, int]] | None:
    """The stride, rows and columns of each feature map, if usual ones have this many cells."""
    for strides in _PYRAMIDS:
        levels = [(it, -(-size[0] // it), -(-size[1] // it)) for it in strides]
        if sum(rows * columns for _, rows, columns in levels) == cells:
            return levels
    return None
