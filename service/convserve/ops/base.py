"""The base of everything that a node can compute."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import invalid
from convserve.ir.builder import Builder, Operand
from convserve.ir.graph import Value
from convserve.ir.reference import solve_all
from convserve.ir.tensors import EXACT_DTYPES

OPS: dict[str, type["Op"]] = {}  # by tag


class Batch(NamedTuple):
    """Several calls, stacked along the first axis of every tensor that depends on a call."""

    calls: int
    inputs: Sequence[Shape]  # a node's, in one call
    stacked: Sequence[bool]  # for each input; the others are made of constants

    def spares(self, *axes: int) -> bool:
        """Whether none of these axes of the first input is the one that calls are stacked on."""
        return all(axis % len(self.inputs[0]) for axis in axes)


class Op(ABC):
    """An immutable dataclass whose fields are its constructor's arguments, checked.

    A field that is added to a released op must default to None or be `implied`, or stored layers
    get new versions.
    """

    tag: ClassVar[str]  # its name in the store and in the proto
    arity: ClassVar[int | None] = 1  # None: one input or more
    # Whether its result's shape depends on its inputs' values. It then runs on the host.
    varies: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "tag" in vars(cls):
            OPS[cls.tag] = cls

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """From the store, a message or a model file, whose formats leave no argument in doubt."""
        return cls(**fields)

    @classmethod
    def implied(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What a stored op means by leaving out a field, where that is not the default."""
        return {}

    @abstractmethod
    def output_shape(self, *inputs: Shape) -> Shape:
        """Raises InvalidArgument for inputs that it cannot take."""

    def output_type(self, *inputs: str) -> str:
        """float32, which stands for real numbers at any precision, or one of EXACT_DTYPES."""
        return common_type(inputs, ("float32",))

    @abstractmethod
    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        """Adds the problems that compute it. Its inputs have passed `output_shape`."""

    def batched(self, batch: Batch) -> "Op | None":
        """The op that does this one's work for each call; None if calls would get mixed."""
        return None

    def reference(self, *inputs: Array) -> Array:
        """Its result in NumPy. By default, that of the problems that it lowers to."""
        return self._solve(inputs, {})

    def _solve(self, inputs: Sequence[Array], extra: Mapping[Value, Array]) -> Array:
        graph = Builder()
        operands = (graph.given(at, it.shape, type_of(it)) for at, it in enumerate(inputs))
        result = graph.stored(self.lower(graph, *operands))
        given: dict[Value, Array] = dict(enumerate(inputs))
        return solve_all(graph.tasks, {**given, **extra}, graph.constants)[result.value]

    def _keep(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class PerImage(Op):
    """An op that treats each item of a batch alone."""

    def batched(self, batch: Batch) -> Op | None:
        return self


class Moving(Op):
    """An op that only moves values, and so takes every type."""

    def output_type(self, *inputs: str) -> str:
        return common_type(inputs, ("float32", *EXACT_DTYPES))


def common_type(types: Sequence[str], allowed: Sequence[str]) -> str:
    if len(set(types)) > 1 or types[0] not in allowed:
        expected = " or ".join(allowed) + (", the same for each" if len(types) > 1 else "")
        raise invalid("the type of the input", ", ".join(types), f"{expected}; add a Cast")
    return types[0]


def type_of(array: Array) -> str:
    name = np.dtype(array.dtype).name
    return name if name in EXACT_DTYPES else "float32"


def axes_of(axes: Sequence[int], shape: Shape) -> list[int]:
    """Counted from the front, and in order."""
    counted = sorted({checks.axis_of(axis, shape) for axis in axes})
    if len(counted) < len(axes):
        raise invalid("axes", axes, "each axis once")
    return counted


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def image_shape(shape: Shape) -> tuple[int, int, int, int]:
    if len(shape) != 4:
        raise invalid("input.shape", shape, "four axes: [batch, channels, height, width]")
    return shape[0], shape[1], shape[2], shape[3]
