"""A classifier's best classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.arrays import handling
from convserve.cli.terminal import print_table, shape_text
from convserve.errors import InvalidArgument


@dataclass(frozen=True)
class Guess:
    index: int
    label: str | None
    score: float
    probability: float


def read_labels(path: Path) -> list[str]:
    with handling("read UTF-8 labels from", path):
        text = path.read_text("utf-8-sig").rstrip()
    return [line.strip() for line in text.split("\n")] if text else []


def holds_scores(result: Array) -> bool:
    """Whether it is a row of class scores for each image."""
    return result.ndim >= 2 and sum(length > 1 for length in result.shape[1:]) == 1


def best(result: Array, count: int, labels: list[str] | None) -> list[list[Guess]]:
    if not holds_scores(result):
        raise InvalidArgument(
            f"the output is {shape_text(result.shape)}; classes need [batch, scores]."
        )
    rows = result.reshape(len(result), -1).astype(np.float64)
    if labels is not None and len(labels) != rows.shape[1]:
        raise InvalidArgument(
            f"the labels file has {len(labels)} lines; expected one for each of "
            f"{rows.shape[1]} classes."
        )
    return [_best_of(scores, count, labels) for scores in rows]


def _best_of(scores: Array, count: int, labels: list[str] | None) -> list[Guess]:
    shares = scores
    if not (scores.min() >= 0 and np.isclose(scores.sum(), 1, atol=1e-3)):
        with np.errstate(invalid="ignore"):
            shares = np.exp(scores - scores.max())
            shares /= shares.sum()
    return [
        Guess(index, labels[index] if labels else None, scores[index], shares[index])
        for index in np.argsort(-scores, kind="stable")[:count].tolist()
    ]


def print_guesses(batch: list[list[Guess]]) -> None:
    columns = [">image", ">class", ">score", ">probability", "label"]
    rows: list[tuple[object, ...]] = [
        (image, it.index, f"{it.score:.3f}", f"{it.probability:.1%}", it.label)
        for image, guesses in enumerate(batch)
        for it in guesses
    ]
    wanted = slice(len(batch) == 1, -1 if batch[0][0].label is None else None)
    print_table(columns[wanted], (row[wanted] for row in rows))
