"""What commands print. Names come from files and servers, so nothing is read as markup."""

import json
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """The text with control characters escaped, so that it cannot drive the terminal."""
    return "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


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
