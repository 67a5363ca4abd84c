"""A pipeline at given shapes on one device, as data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.resource import Resource
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve, Problem
from convserve.ir.problems.quantised import QuantisedConvolve
from convserve.ir.tensors import Tensor


class InputRef(NamedTuple):
    position: int  # among the call's inputs


class OutputRef(NamedTuple):
    position: int  # among the call's outputs; a later step may read it


class ArenaRef(NamedTuple):
    offset: int  # a multiple of the device's alignment, unless it lies among another's channels
    nbytes: int


class ConstantRef(NamedTuple):
    resource: Resource  # of one buffer


Ref = InputRef | OutputRef | ArenaRef | ConstantRef


class Selection(NamedTuple):
    """What planning decides for one task."""

    task: Task  # its problem in the chosen forms
    choice: Choice | None  # None for a View

    @property
    def seconds(self) -> float:
        return self.choice.seconds if self.choice else 0.0


Buffers = tuple[tuple[Ref, ...], OutputRef | ArenaRef, tuple[ArenaRef, ...]]  # as a Step has them


class Step(NamedTuple):
    """What it writes never overlaps what it reads."""

    node: str
    problem: Problem
    candidate: Candidate
    launches: tuple[Any, ...]
    reads: tuple[Ref, ...]  # in the order of `problem.reads`
    writes: OutputRef | ArenaRef
    workspace: tuple[ArenaRef, ...]
    resource: Resource | None


class Kernel(NamedTuple):
    """Who a launch's time belongs to."""

    node: str
    algorithm: str
    stage: str
    operations: int
    detail: str


@dataclass(frozen=True, eq=False)
class Plan:
    """Immutable, and shared by every worker of its device."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    steps: tuple[Step, ...]
    arena_bytes: int
    seconds: float  # what the tuner measured or the cost model expects
    # Positions among the inputs, then outputs, of float32 arrays that the device holds as float16.
    halved: frozenset[int] = frozenset()
    # If it uses halves: plans the same work in fp32, for a call that leaves their range.
    in_fp32: Callable[[], "Plan"] | None = None
    # What planning chose, before tensors were nested and copies left out.
    selections: Sequence[Selection] = ()
    template: object = None  # for nearby sizes. It holds weights, so it goes with its last Plan.

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """One for each launch, in order."""
        return tuple(
            Kernel(step.node, step.candidate.algorithm.name, it.stage, it.operations, it.detail)
            for step in self.steps
            for it in step.launches
        )

    @cached_property
    def algorithms(self) -> tuple[str, ...]:
        """The convolution algorithms in use, in order of first use."""
        steps = (it for it in self.steps if isinstance(it.problem, Convolve | QuantisedConvolve))
        return tuple(dict.fromkeys(step.candidate.algorithm.name for step in steps))

    @cached_property
    def operations(self) -> int:
        return sum(step.problem.operations for step in self.steps)

    @cached_property
    def resources(self) -> frozenset[Resource]:
        """Its packed weights and constants."""
        reads = (ref for step in self.steps for ref in step.reads)
        resources = {ref.resource for ref in reads if isinstance(ref, ConstantRef)}
        resources.update(step.resource for step in self.steps if step.resource)
        return frozenset(resources)

    @cached_property
    def nbytes(self) -> int:
        return self.arena_bytes + sum(resource.nbytes for resource in self.resources)
