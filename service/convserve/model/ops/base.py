"""The base of everything that a node can compute."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from convserve.checks import Shape
from convserve.errors import invalid


class Op(ABC):
    """An immutable dataclass whose fields are its constructor's arguments, checked."""

    tag: ClassVar[str]  # its name in the store and in the proto
    arity: ClassVar[int | None] = 1  # None: one input or more

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """From the store, a message or a model file, whose formats leave no argument in doubt."""
        return cls(**fields)

    @abstractmethod
    def output_shape(self, *inputs: Shape) -> Shape:
        """Raises InvalidArgument for inputs that it cannot take."""

    def _keep(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def image_shape(shape: Shape) -> tuple[int, int, int, int]:
    if len(shape) != 4:
        raise invalid("input.shape", shape, "four axes: [batch, channels, height, width]")
    return shape[0], shape[1], shape[2], shape[3]
