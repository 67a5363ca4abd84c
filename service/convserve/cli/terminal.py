"""What commands print. Names come from files and servers, so nothing is read as markup."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# C0 and C1 controls, line separators, and what reorders a line.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with control characters escaped, so that it cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(value: object) -> None:
    """Dataclasses become objects, and numbers that JSON lacks become null."""
    loose = json.dumps(value, default=dataclasses.asdict)
    print(json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2))


def print_line(text: str) -> None:
    print(printable(text))


def print_note(text: str) -> None:
    """On standard error, so that --json's output stays JSON."""
    print(printable(f"Note: {text}"), file=sys.stderr)


def shape_text(shape: Sequence[Any] | None) -> str:
    if shape is None:
        return "any shape"
    return "[" + ", ".join("any" if n is None else str(n) for n in shape) + "]"


def shapes_text(shapes: Mapping[str, Sequence[Any] | None]) -> str:
    return ", ".join(f"{name} {shape_text(shape)}".strip() for name, shape in shapes.items())


def version_text(version: str) -> str:
    """Enough of the hash to tell versions apart; `show` and --json give all of it."""
    return version[:12]


def size_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def timing_cells(seconds: float, operations: int) -> tuple[str, str]:
    """Milliseconds and GFLOP/s; blank for what has not been timed."""
    if not seconds:
        return "", ""
    return f"{seconds * 1e3:.3f}", f"{operations / seconds / 1e9:.1f}" if operations else ""


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with ">" is aligned to the right. No cell is cut short."""
    from rich.cells import cell_len

    lines = [[name.removeprefix(">") for name in columns]]
    lines += [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for name, width, cell in zip(columns, widths, line, strict=True):
            gap = " " * (width - cell_len(cell))
            cells.append(gap + cell if name.startswith(">") else cell + gap)
        print("  ".join(cells).rstrip())
