"""A detector's padded results, as one object for each box."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convserve.checks import Array, Pair
from convserve.errors import FailedPrecondition
from convserve.model.metadata import Labels
from convserve.ops.frame_mapping import Box, FrameMapping, Mappings


class Legend(NamedTuple):
    """What it takes to read a call's results."""

    labels: Labels  # at least of the classes that were found
    size: Pair  # of the network's input


@dataclass(frozen=True, eq=False, slots=True)
class Detection:
    """Positions are in the frame's pixels."""

    label: str  # the class's number, if it has no name
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2; before it is turned by `angle`
    class_id: int
    image: int  # which frame of a batch, or which crop of a list
    angle: float | None = None  # radians, clockwise about the box's centre
    keypoints: Array | None = None  # a row for each: x, y and perhaps a score
    _mask: tuple[Array, FrameMapping, Pair] | None = field(default=None, repr=False)

    @property
    def corners(self) -> Array:
        """[4, 2]: the box's, turned by its angle."""
        x1, y1, x2, y2 = self.box
        points, centre = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]), (x1 + x2, y1 + y2)
        cos, sin = np.cos(self.angle or 0), np.sin(self.angle or 0)
        half = np.array(centre) / 2
        return np.asarray((points - half) @ [[cos, sin], [-sin, cos]] + half)

    @property
    def mask(self) -> Array | None:
        """Bools of the frame's height and width, worked out at each use."""
        if self._mask is None:
            return None
        logits, mapping, size = self._mask
        left, top, right, bottom = (int(np.ceil(it)) for it in self.box)
        centres = mapping.to_network(np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5)
        inside = logits.astype(np.float32)
        for axis, at in enumerate(reversed(centres)):
            cells = logits.shape[axis]
            at = np.clip(at * cells / size[axis] - 0.5, 0, cells - 1)
            first, share = at.astype(int), np.expand_dims(np.float32(at % 1), 1 - axis)
            near, far = (inside.take(it, axis, mode="clip") for it in (first, first + 1))
            inside = near + (far - near) * share
        mask = np.zeros(mapping.frame, bool)
        mask[top:bottom, left:right] = inside > 0
        return mask


def image_mappings(mappings: Mappings, size: Pair, images: int) -> list[FrameMapping]:
    """One for each image. Without an image stage, the network's input is the frame."""
    whole = Box(0, 0, size[1], size[0])
    given = next(iter(mappings.values()), FrameMapping(whole, whole, size))
    return given if isinstance(given, list) else [given] * images


def detections(
    results: Mapping[str, Array], mappings: Mappings, legend: Legend | None
) -> list[Detection]:
    """Of all images together, best first."""
    if legend is None:
        raise FailedPrecondition(
            "this model has no Detect stage; register it with --detect, or detect=cs.ops.Detect()."
        )
    found, counts = [], results["count"].tolist()
    angles, keypoints, masks = map(results.get, ("angles", "keypoints", "masks"))
    for image, mapping in enumerate(image_mappings(mappings, legend.size, len(counts))):
        columns = (results[it][image, : counts[image]] for it in ("scores", "boxes", "classes"))
        for row, (score, box, kind) in enumerate(
            zip(*(it.tolist() for it in columns), strict=True)
        ):
            found.append(
                Detection(
                    legend.labels.get(kind) or str(kind),
                    score,
                    tuple(box),
                    kind,
                    image,
                    None if angles is None else float(angles[image, row]),
                    None if keypoints is None else keypoints[image, row],
                    None if masks is None else (masks[image, row], mapping, legend.size),
                )
            )
    return found if len(counts) == 1 else sorted(found, key=lambda it: -it.score)
