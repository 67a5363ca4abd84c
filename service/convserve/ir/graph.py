"""A pipeline at given shapes as a list of problems, before any device is chosen."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convserve.ir.constants import Constants
from convserve.ir.problems import Problem
from convserve.ir.tensors import Tensor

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


@dataclass(frozen=True, eq=False)
class Graph:
    input_ports: tuple[Port, ...]  # in the order of a Call's arrays
    output_ports: tuple[Port, ...]
    tasks: tuple[Task, ...]
    constants: Mapping[Value, Constants]  # tensors that are known in advance
    precision: str

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(port.tensor for port in self.input_ports)

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(port.tensor for port in self.output_ports)

    @cached_property
    def operations(self) -> int:
        return sum(task.problem.operations for task in self.tasks)
