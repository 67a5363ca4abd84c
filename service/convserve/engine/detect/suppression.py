"""Non-maximum suppression, a chunk at a time, so that it stops once enough boxes are kept."""

from collections.abc import Iterator

import numpy as np

from convserve.checks import Array
from convserve.engine.detect.candidates import Candidates, joined

_MOST_ORIENTED = 4096  # each is compared with all better ones
_TINY = 1e-7


def first_of(chunks: Iterator[Candidates], limit: int) -> Candidates:
    return joined(list(chunks)).take(np.s_[:limit])


def suppress(chunks: Iterator[Candidates], iou: float, limit: int) -> Candidates:
    """Greedy: a box is dropped if a better one of its class, which was kept, overlaps it."""
    kept = None
    for chunk in chunks:
        if kept is not None:
            chunk = chunk.take(~_overlaps(kept, chunk, iou).any(0))
        overlaps = _overlaps(chunk, chunk, iou)
        np.fill_diagonal(overlaps, False)
        alive = np.ones(len(overlaps), bool)
        for row in np.flatnonzero(overlaps.any(1)).tolist():
            if alive[row]:
                alive[overlaps[row]] = False
        kept = joined([kept, chunk.take(alive)]) if kept else chunk.take(alive)
        if len(kept.scores) >= limit:
            break
    assert kept is not None
    return kept.take(np.s_[:limit])


def suppress_oriented(
    chunks: Iterator[Candidates], angles: Array, iou: float, limit: int
) -> Candidates:
    """As Ultralytics does it: by any better box, kept or not, and with each box as a Gaussian."""
    kept, seen, count = [], np.empty((6, 0), np.float32), 0
    for chunk in chunks:
        own = np.stack([*_gaussians(chunk.boxes, angles[chunk.anchors]), np.float32(chunk.classes)])
        before, seen = seen.shape[1], np.concatenate([seen, own], 1)
        near = seen[5, :, None] == own[5]
        if iou >= 0.1:  # which Gaussians that are three deviations apart cannot reach
            reach = 9 * (seen[2] + seen[3])[:, None] + 9 * (own[2] + own[3])
            near &= (seen[0, :, None] - own[0]) ** 2 + (seen[1, :, None] - own[1]) ** 2 <= reach
        better, worse = np.nonzero(near)
        ranked = better < worse + before
        better, worse = better[ranked], worse[ranked]
        alive = np.ones(own.shape[1], bool)
        alive[worse[_probable_iou(seen[:5, better], own[:5, worse]) > iou]] = False
        kept.append(chunk.take(alive))
        count += int(alive.sum())
        if count >= limit or seen.shape[1] >= _MOST_ORIENTED:
            break
    return joined(kept).take(np.s_[:limit])


def _overlaps(rows: Candidates, columns: Candidates, iou: float) -> Array:
    """The intersection over the union passes t just if it passes t / (1 + t) of both areas."""
    a, b = rows.boxes[:, :, None], columns.boxes
    sides = np.minimum(a[2:], b[2:, None]) - np.maximum(a[:2], b[:2, None])
    shared = np.maximum(sides[0], 0, out=sides[0])
    shared *= sides[1]
    share = np.float32(iou / (1 + iou))
    first, second = (share * np.maximum((it[2] - it[0]) * (it[3] - it[1]), 0) for it in (a, b))
    overlaps: Array = shared > first + second
    overlaps &= rows.classes[:, None] == columns.classes
    return overlaps


def _gaussians(boxes: Array, angles: Array) -> list[Array]:
    """Each box's mean, its variances in x and y, and their covariance."""
    along, across = (boxes[2:] - boxes[:2]) ** 2 / 12
    cos, sin = np.cos(angles), np.sin(angles)
    return [
        *(boxes[:2] + boxes[2:]) / 2,
        along * cos**2 + across * sin**2,
        along * sin**2 + across * cos**2,
        (along - across) * cos * sin,
    ]


def _probable_iou(first: Array, second: Array) -> Array:
    """One less the Hellinger distance, by way of the Bhattacharyya distance."""
    (dx, dy), (xx, yy, xy) = first[:2] - second[:2], first[2:] + second[2:]
    joint = xx * yy - xy**2
    own = [np.maximum(it[2] * it[3] - it[4] ** 2, 0) for it in (first, second)]
    apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * joint + _TINY)
    unlike = np.log(joint / (4 * np.sqrt(own[0] * own[1]) + _TINY) + _TINY) / 2
    return np.asarray(1 - np.sqrt(1 - np.exp(-np.maximum(apart + unlike, 0))))
