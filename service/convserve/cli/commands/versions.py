"""`convserve versions` and `convserve rollback`."""

from datetime import datetime
from typing import Annotated

import typer

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Json, Name
from convserve.cli.terminal import (
    print_json,
    print_line,
    print_note,
    print_table,
    size_text,
    version_text,
)


@connected
def versions(name: Name, connection: Connection, as_json: Json = False) -> None:
    """List the versions of a layer that are kept."""
    with connection.open() as client:
        found = client.versions(name)
    if as_json:
        print_json(found)
        return
    rows = (
        (
            version_text(it.version),
            f"{datetime.fromtimestamp(it.written):%Y-%m-%d %H:%M:%S}",
            size_text(it.file_bytes),
            "in service" if it.current else "",
        )
        for it in found
    )
    print_table(("version", "written", ">size", ""), rows)


@connected
def rollback(
    name: Name,
    connection: Connection,
    version: Annotated[
        str | None,
        typer.Argument(metavar="[VERSION]", help="By default, the one before the current one."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Put an earlier version of a layer back in service."""
    with connection.open() as client:
        info = client.rollback(name, version)
    for change in info.changes:
        print_note(change)
    if as_json:
        print_json(info)
    else:
        print_line(f"{name} is now at version {version_text(info.version)}")
