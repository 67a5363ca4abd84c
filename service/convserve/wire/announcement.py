"""The metadata in which a large call gives its size and layer ahead of its message."""

from collections.abc import Iterable
from typing import Any

KEY = "convserve-call"
SMALLEST = 1 << 20  # a shorter message is in the server before anyone could refuse it


def announce(nbytes: int, layer: str) -> tuple[str, str]:
    return KEY, f"{nbytes} {layer}"


def announced(metadata: Iterable[tuple[str, Any]]) -> tuple[int, str] | None:
    for key, value in metadata:
        if key == KEY:
            size, _, layer = value[:160].partition(" ")
            return (int(size), layer) if size.isascii() and size.isdigit() else None
    return None
