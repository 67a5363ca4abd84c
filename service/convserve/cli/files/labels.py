"""Class names in a text file."""

from pathlib import Path

from convserve.cli.files.access import handling


def read_labels(path: Path) -> list[str]:
    with handling("read UTF-8 labels from", path):
        text = path.read_text("utf-8-sig").rstrip()
    return [line.strip() for line in text.split("\n")] if text else []
