"""`convserve list`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Json
from convserve.cli.terminal import (
    print_json,
    print_table,
    shapes_text,
    size_text,
    version_text,
)

if TYPE_CHECKING:
    from convserve.client.records import LayerInfo


@connected
def list_layers(connection: Connection, as_json: Json = False) -> None:
    """List a server's layers."""
    with connection.open() as client:
        layers = client.list()
    if as_json:
        print_json(layers)
    elif not layers:
        print("No layers are registered.")
    else:
        columns = "name", "version", ">nodes", ">weights", "precision", "policy", "inputs"
        print_table(columns, map(_layer_row, layers))


def _layer_row(it: "LayerInfo") -> Sequence[object]:
    version, weights = version_text(it.version), size_text(it.weight_bytes)
    inputs = shapes_text({item.name: item.shape for item in it.inputs})
    return it.name, version, it.node_count, weights, it.precision, it.policy, inputs
