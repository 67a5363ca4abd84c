"""`convserve devices`."""

from collections.abc import Sequence
from typing import Any

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Json
from convserve.cli.terminal import print_json, print_line, print_table, size_text


@connected
def devices(connection: Connection, as_json: Json = False) -> None:
    """List this box's or a server's devices; explain a missing GPU."""
    found, notes = _local() if connection.server is None else _remote(connection)
    if as_json:
        print_json({"devices": found, "notes": notes})
        return
    columns = "device", "kind", "description", "driver", ">units", ">memory", "features"
    print_table(columns, map(_row, found))
    if notes:
        print()
    for note in notes:
        print_line(note)


def _local() -> tuple[list[dict[str, Any]], Sequence[str]]:
    from convserve.engine.devices import open_cpu
    from convserve.engine.opencl.discovery import discover

    opencl = discover()
    infos = open_cpu().info, *(entry.info for entry in opencl.devices)
    return [{**vars(info), "available": True} for info in infos], opencl.notes


def _remote(connection: Connection) -> tuple[list[dict[str, Any]], Sequence[str]]:
    with connection.open() as client:
        found = client.devices()
    return [vars(info) for info in found], found.notes


def _row(info: dict[str, Any]) -> Sequence[object]:
    return (
        info["name"] + ("" if info["available"] else " (down)"),
        "GPU" if info["is_gpu"] else "CPU",
        info["description"],
        info["driver"],
        info["compute_units"],
        size_text(info["memory_bytes"]),
        " ".join(info["features"]),
    )
