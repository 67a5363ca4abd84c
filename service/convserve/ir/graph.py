"""A pipeline at given shapes as a list of problems, before any device is chosen."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from convserve.checks import Array
from convserve.ir.constants import Constants
from convserve.ir.problems import Problem
from convserve.ir.tensors import Tensor
from convserve.tracing.formula import Formula

Value = Hashable  # names a tensor: an input's name, or a tuple that starts with a node's


class Task(NamedTuple):
    node: str
    problem: Problem  # in plain forms
    reads: tuple[Value, ...]
    writes: Value
    constants: Constants | None = None


class Port(NamedTuple):
    value: Value
    tensor: Tensor


class IndexCheck(NamedTuple):
    """Computed indices, which must lie within an axis of this length."""

    node: str
    indices: Port
    length: int


class Origin(NamedTuple):
    """The formula that a Graph came from, and what it was given."""

    formula: "Formula[Graph]"
    lengths: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    input_ports: tuple[Port, ...]  # in the order of a Call's arrays
    output_ports: tuple[Port, ...]
    tasks: tuple[Task, ...]
    constants: Mapping[Value, Constants]  # tensors that are known in advance
    precision: str
    output_names: tuple[str, ...]  # of the first output ports; any others are for `finish` alone
    # The host stage, if there is one: from the ports' arrays to all the pipeline's outputs.
    finish: Callable[[Sequence[Array]], dict[str, Array]] | None = None
    # The ports whose bytes the caller holds under fewer axes, as in a picture's [h, w, channels].
    arrays: Mapping[Value, Tensor] = field(default_factory=dict)
    origin: Origin | None = field(default=None, init=False)  # which a changed copy loses

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(self.arrays.get(*port) for port in self.input_ports)

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(self.arrays.get(*port) for port in self.output_ports)

    @cached_property
    def operations(self) -> int:
        return sum(task.problem.operations for task in self.tasks)
