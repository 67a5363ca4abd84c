"""A classifier's best classes."""

from dataclasses import dataclass

import numpy as np

from convserve.checks import Array
from convserve.cli.terminal import print_table, shape_text
from convserve.errors import InvalidArgument
from convserve.model.metadata import Labels


@dataclass(frozen=True)
class RankedClass:
    index: int
    label: str | None
    score: float
    probability: float


def class_count(result: Array) -> int:
    if result.ndim < 2 or sum(length > 1 for length in result.shape[1:]) > 1:
        raise InvalidArgument(
            f"the output is {shape_text(result.shape)}; classes need [batch, scores]."
        )
    return int(result[0].size)


def best(
    result: Array, are_probabilities: bool, count: int, labels: Labels
) -> list[list[RankedClass]]:
    """For each image. Scores that are not probabilities yet are taken as logits."""
    rows = result.reshape(-1, class_count(result)).astype(np.float64)
    return [
        [
            RankedClass(index, labels.get(index), scores[index], shares[index])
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
        (image, it.index, f"{it.score:.3f}", f"{it.probability:.1%}", it.label or "")
        for image, ranked in enumerate(batch)
        for it in ranked
    ]
    wanted = slice(len(batch) == 1, None if any(row[-1] for row in rows) else -1)
    print_table(columns[wanted], (row[wanted] for row in rows))
