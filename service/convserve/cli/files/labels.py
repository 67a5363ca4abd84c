"""Class names in a file: one a line, numbered lines, or JSON."""

import re
from pathlib import Path

from convserve.cli.files.access import handling
from convserve.errors import InvalidArgument, shown
from convserve.model.metadata import Labels, checked_labels, literal

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,]\s*|\.?\s+)(\S.*)")


def read_labels(path: Path, classes: int | None) -> Labels:
    """`classes` is how many the model has, if that is known."""
    with handling("read UTF-8 labels from", path):
        text = path.read_text("utf-8-sig").rstrip()
    try:
        labels = _parsed(text, path.suffix.lower() == ".json", classes)
        if classes is not None and max(labels) >= classes:
            raise InvalidArgument(
                f"it names class {max(labels)}, but the model's are 0 to {classes - 1}."
            )
    except InvalidArgument as error:
        raise InvalidArgument(f"the labels file {shown(str(path))}: {error}") from None
    return labels


def _parsed(text: str, is_json: bool, classes: int | None) -> Labels:
    data = literal(text.strip())
    if isinstance(data, dict):
        return checked_labels(data.get("id2label", data))  # as in a Hugging Face config.json
    if isinstance(data, list):
        return _one_each(checked_labels(data), "names", classes)
    if is_json or not text:
        raise InvalidArgument("it is not a JSON list or object." if text else "it is empty.")
    lines = [line.strip() for line in text.split("\n")]
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = {int(it[1]): it[2] for it in matches if it}
    # Names such as "30 km/h" start with numbers too, but not with those of the model's classes.
    plain = len(lines) == classes and max(numbered, default=0) >= len(lines)
    if len(numbered) == len(matches) and not plain:
        return numbered
    return _one_each(dict(enumerate(lines)), "lines", classes)


def _one_each(labels: Labels, items: str, classes: int | None) -> Labels:
    if classes not in (None, len(labels)):
        raise InvalidArgument(
            f"it has {len(labels)} {items}; expected one for each of {classes} classes."
        )
    return labels
