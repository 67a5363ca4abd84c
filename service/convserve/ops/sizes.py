"""Sizes that follow from the shapes of a call, such as "the batch" or "half the height"."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from convserve import checks
from convserve.checks import Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ops.base import Op

MAX_TERMS = 64

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Extent:
    """The length of one axis of an input or a node."""

    tensor: str
    axis: int

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, str):
            raise invalid("tensor", self.tensor, "the name of an input or a node")
        object.__setattr__(self, "axis", checks.whole("axis", self.axis))


@dataclass(frozen=True)
class Arithmetic:
    """Two sizes combined by add, subtract, multiply, divide (rounding down), min or max."""

    kind: str
    left: "Size"
    right: "Size"

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, OPERATORS)
        object.__setattr__(self, "left", checked_size("left", self.left))
        object.__setattr__(self, "right", checked_size("right", self.right))
        if sum(1 for _ in _terms(self)) > MAX_TERMS:
            raise InvalidArgument(f"a size has more than {MAX_TERMS} terms.")


Size = int | Extent | Arithmetic
_OPEN = frozenset({Extent, Arithmetic})


def checked_size(field: str, value: object) -> Size:
    return value if isinstance(value, Extent | Arithmetic) else checks.whole(field, value)


def checked_sizes(field: str, value: object) -> tuple[Size, ...]:
    return tuple(checked_size(field, item) for item in checks.listed(field, value))


def _terms(size: Size) -> Iterator[int | Extent]:
    if isinstance(size, Arithmetic):
        yield from _terms(size.left)
        yield from _terms(size.right)
    else:
        yield size


def evaluate(size: Size, shapes: Mapping[str, Shape]) -> int:
    if isinstance(size, Extent):
        return shapes[size.tensor][checks.axis_of(size.axis, shapes[size.tensor])]
    if isinstance(size, Arithmetic):
        left, right = evaluate(size.left, shapes), evaluate(size.right, shapes)
        if size.kind == "divide" and not right:
            raise InvalidArgument(f"a size divides {left} by zero.")
        return OPERATORS[size.kind](left, right)
    return size


def _open_fields(op: Any) -> dict[str, Any]:
    """Those that are, or hold, a size that is not yet a number."""
    return {
        name: value
        for name, value in vars(op).copy().items()
        if not _OPEN.isdisjoint(map(type, _items(value)))
    }


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def measured(size: Size) -> list[str]:
    """The tensors whose shapes it depends on."""
    return [term.tensor for term in _terms(size) if isinstance(term, Extent)]


def measured_tensors(op: Op) -> list[str]:
    """The tensors whose shapes the op's sizes depend on."""
    sizes = (size for value in _open_fields(op).values() for size in _items(value))
    return [name for size in sizes for name in measured(size)]


def resolve(op: Op, shapes: Mapping[str, Shape]) -> Op:
    """The op with every size a plain number."""
    numbers = {
        name: tuple(evaluate(it, shapes) for it in value)
        if isinstance(value, tuple)
        else evaluate(value, shapes)
        for name, value in _open_fields(op).items()
    }
    return replace(op, **numbers) if numbers else op  # type: ignore[type-var]


def resolved(sizes: tuple[Size, ...]) -> tuple[int, ...]:
    """The sizes of an op that has been through `resolve`."""
    return tuple(evaluate(size, {}) for size in sizes)
