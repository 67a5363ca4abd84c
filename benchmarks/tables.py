"""Results as Markdown and JSON."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(titles: Sequence[str], labels: int = 1) -> None:
    """The first `labels` columns hold text, and the others numbers."""
    print_row(titles)
    print_row(["---"] * labels + ["---:"] * (len(titles) - labels))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2}f}"


def write_json(path: Path | None, results: object) -> None:
    if path:
        path.write_text(json.dumps(results, indent=1) + "\n")
