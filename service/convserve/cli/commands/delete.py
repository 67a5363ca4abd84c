"""`convserve delete`."""

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Json, Name
from convserve.cli.terminal import (
    print_json,
    print_line,
)


@connected
def delete(name: Name, connection: Connection, as_json: Json = False) -> None:
    """Delete a layer and its earlier versions. Calls in flight finish."""
    with connection.open() as client:
        client.delete(name)
    if as_json:
        print_json({"name": name})
    else:
        print_line(f"Deleted {name}")
