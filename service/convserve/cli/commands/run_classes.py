"""A classifier's best classes."""

from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.cli.terminal import print_table, shape_text
from convserve.errors import InvalidArgument


@dataclass(frozen=True)
class RankedClass:
    index: int
    label: str | None
    score: float
    probability: float


def best(
    result: Array, are_probabilities: bool, count: int, labels: list[str] | None
) -> list[list[RankedClass]]:
    """For each image. Scores that are not probabilities yet are taken as logits."""
    if result.ndim < 2 or sum(length > 1 for length in result.shape[1:]) > 1:
        raise InvalidArgument(
            f"the output is {shape_text(result.shape)}; classes need [batch, scores]."
        )
    rows = result.reshape(len(result), -1).astype(np.float64)
    if labels is not None and len(labels) != rows.shape[1]:
        raise InvalidArgument(
            f"the labels file has {len(labels)} lines; expected one for each of "
            f"{rows.shape[1]} classes."
        )
    return [
        [
            RankedClass(index, labels[index] if labels else None, scores[index], shares[index])
            for index in np.argsort(-scores, kind="stable")[:count].tolist()
        ]
        for scores, shares in zip(rows, rows if are_probabilities else _shares(rows), strict=True)
    ]


def _shares(logits: Array) -> Array:
    """The softmax of each row. A lone logit is a yes or no, whose softmax would always be 1."""
    with np.errstate(invalid="ignore", over="ignore"):
        if logits.shape[1] == 1:
            return np.asarray(1 / (1 + np.exp(-logits)))
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def print_classes(batch: list[list[RankedClass]]) -> None:
    columns = [">image", ">class", ">score", ">probability", "label"]
    rows: list[tuple[object, ...]] = [
        (image, it.index, f"{it.score:.3f}", f"{it.probability:.1%}", it.label)
        for image, ranked in enumerate(batch)
        for it in ranked
    ]
    wanted = slice(len(batch) == 1, -1 if batch[0][0].label is None else None)
    print_table(columns[wanted], (row[wanted] for row in rows))
