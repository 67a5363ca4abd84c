"""Everything in a model that cannot be imported, gathered into one message."""

from collections import defaultdict
from collections.abc import Iterable

from convserve.errors import Unimplemented, shown

_NAMES_SHOWN = 8


class Unsupported(Exception):
    """A valid use of an operator that a pipeline cannot express.

    The message follows the operator's name: "with mode 'cubic'".
    """


class Refusals:
    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = defaultdict(list)
        self._reached: dict[str, None] = {}

    def add(self, operator: str, node: str, reached: Iterable[str]) -> None:
        """`reached` are the node's inputs that could be imported."""
        self._nodes[operator].append(node)
        self._reached.update(dict.fromkeys(reached))

    def check(self, suggest: bool) -> None:
        """`suggest` is whether to name the outputs that could be had."""
        if not self._nodes:
            return
        listing = "; ".join(f"{what} ({_names(nodes)})" for what, nodes in self._nodes.items())
        message = f"the model has operators that cannot be imported: {listing}."
        if suggest and self._reached:
            message += f" To stop before them, set outputs to {shown(list(self._reached))}."
        raise Unimplemented(message)


def _names(nodes: list[str]) -> str:
    names = ", ".join(map(shown, nodes[:_NAMES_SHOWN]))
    rest = f" and {len(nodes) - _NAMES_SHOWN} more" if len(nodes) > _NAMES_SHOWN else ""
    return f"{'node' if len(nodes) == 1 else 'nodes'} {names}{rest}"
